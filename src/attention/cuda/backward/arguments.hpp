#pragma once

#include <cstdint>

#include "attention/cuda/schedule.hpp"
#include "attention/cuda/work_list.hpp"

namespace fullwarp::attn {

/// Scratch is kept for slabs of this many queries, and each sequence starts a new slab.
inline constexpr int kSlabRows = 16;

/// What the gradient of the scores needs to know of a slab's queries.
struct alignas(16) SlabStatistics {
  /// The log-sum-exp times log2(e). It is infinite for a row that has no weights.
  float log2_sum[kSlabRows];  // NOLINT(modernize-avoid-c-arrays): kernels read it
  /// What dP starts from: the gradient of the log-sum-exp, less the sum of dO times O along the row.
  float minus_delta[kSlabRows];  // NOLINT(modernize-avoid-c-arrays)

  /// The rows are ordered so that the four that a lane needs lie together.
  [[nodiscard]] static FULLWARP_HOST_DEVICE int position(int row) {
    return row % 8 / 2 * 4 + row / 8 * 2 + row % 2;
  }
};

/// Arrays with an entry for each slab of each head.
struct QueryScratch {
  /// Readers may go up to a step past its end.
  SlabStatistics* statistics = nullptr;
  /// At the first slab of a step: how many blocks have added their part of dQ. There are two, for its halves.
  int* turns = nullptr;
  /// Their sum, in fp32, in an order that the kernel chooses.
  float* sums = nullptr;
  int slabs = 0;

  [[nodiscard]] FULLWARP_HOST_DEVICE int index(int head, int slab) const { return head * slabs + slab; }

  [[nodiscard]] static FULLWARP_HOST_DEVICE int slabs_in(int rows) {
    return (rows + kSlabRows - 1) / kSlabRows;
  }
  [[nodiscard]] static FULLWARP_HOST_DEVICE int first_slab(const Problem& problem, int sequence_index,
                                                           int first_query) {
    return problem.bounds.is_packed() ? first_query / kSlabRows + sequence_index
                                      : sequence_index * slabs_in(problem.queries);
  }
};

/// A block of keys, and its steps. Step number `n` is query tile `n / group` of the group's head `n % group`.
///
/// Blocks add to a tile of dQ in the order in which they start: so a block waits only for one that is
/// running, however few the GPU runs at once. They start in the order of their keys, and step from the last
/// queries to the first; or both are reversed. Either way the steps whose dQ a block finishes come last.
struct KeyTile {
  Sequence sequence;
  int kv_head = 0;
  /// Of several blocks with the same keys, this one takes the steps that leave this remainder.
  int split = 0;
  int first_key = 0;
  int first_slab = 0;
  int first_step = 0;
  /// From one step's number to the next.
  int step_stride = 0;
  int steps = 0;
  /// The first so many steps pass their dQ on to another block.
  int passing_steps = 0;
  IndexRange unmasked_queries;

  [[nodiscard]] FULLWARP_HOST_DEVICE bool is_reversed() const { return step_stride > 0; }
};

/// The queries of one step.
struct QueryStep {
  int head = 0;
  int first_row = 0;
  /// In the scratch of its head.
  int slab = 0;
};

struct BackwardArguments {
  BackwardProblem problem;
  /// Blocks of keys. Its heads are the key/value heads times the splits.
  WorkList work;
  /// Only where a second kernel computes dQ.
  WorkList query_work;
  TileSchedule query_schedule;
  QueryScratch scratch;
  kernels::Divisor group;
  int splits = 1;
  /// With splits, dK and dV go here in fp32, with the split as a further, outermost batch axis.
  OutputOperand partial_k, partial_v;
  /// What a score, after the first part of its transform or with all of it, is multiplied by before exp2.
  float scale_log2 = 0;

  /// False past the end of the list.
  FULLWARP_HOST_DEVICE bool locate(int number, int keys, int step_rows, KeyTile& tile) const {
    const Problem& forward = problem.forward;
    WorkUnit unit;
    if (!work.locate(forward, number, unit)) return false;
    tile.sequence = unit.sequence;
    tile.kv_head = unit.head / splits;
    tile.split = unit.head % splits;
    tile.first_key = unit.tile * keys;
    tile.first_slab = QueryScratch::first_slab(forward, unit.sequence_index, unit.sequence.first_query);

    const IndexRange own = unit.sequence.keys_from(tile.first_key, keys);
    tile.unmasked_queries = forward.mask.queries_that_see_all(unit.sequence, own);
    // Keys past the end are hidden from every query.
    if (own.size() < keys) tile.unmasked_queries.end = 0;
    const auto steps_of = [&](IndexRange queries) {
      const auto own_steps_before = [&](int row_tile) {
        return (row_tile * group.value() + splits - 1 - tile.split) / splits;
      };
      if (queries.is_empty()) return IndexRange{};
      return IndexRange{own_steps_before(queries.first / step_rows),
                        own_steps_before((queries.end + step_rows - 1) / step_rows)};
    };
    const IndexRange steps = steps_of(forward.mask.queries_that_see_any(unit.sequence, own));
    tile.steps = steps.size();
    tile.step_stride = unit.is_reversed ? splits : -splits;
    tile.first_step = (unit.is_reversed ? steps.first : steps.last()) * splits + tile.split;

    const int next_key = unit.is_reversed ? own.first - 1 : own.end;
    const IndexRange shared = next_key >= 0 && next_key < unit.sequence.keys
                                  ? steps_of(forward.mask.queries_that_see(unit.sequence, next_key))
                                  : IndexRange{};
    const int passing = unit.is_reversed ? shared.end - steps.first : steps.end - shared.first;
    const int most = shared.is_empty() ? 0 : tile.steps;
    tile.passing_steps = passing < most ? passing : most;
    return true;
  }

  /// The tile's step that comes after `done` others.
  [[nodiscard]] FULLWARP_HOST_DEVICE QueryStep step(const KeyTile& tile, int done, int step_rows) const {
    const int number = tile.first_step + done * tile.step_stride;
    const int row_tile = group.quotient(number);
    return {.head = (tile.kv_head - row_tile) * group.value() + number,
            .first_row = row_tile * step_rows,
            .slab = tile.first_slab + row_tile * (step_rows / kSlabRows)};
  }

  /// How many blocks add to the step's dQ before this one.
  [[nodiscard]] FULLWARP_HOST_DEVICE int turn(const KeyTile& tile, const QueryStep& step, int keys,
                                              int step_rows) const {
    const IndexRange seen = problem.forward.mask.keys_seen_by_any(
        tile.sequence, tile.sequence.queries_from(step.first_row, step_rows));
    const int own = tile.first_key / keys;
    return tile.is_reversed() ? seen.last() / keys - own : own - seen.first / keys;
  }
};

}  // namespace fullwarp::attn
