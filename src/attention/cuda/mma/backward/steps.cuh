#pragma once

#include "attention/cuda/mma/backward/block_layout.cuh"
#include "kernels/async_copy.cuh"
#include "kernels/turn_counter.cuh"

// The key warps' work for a block's steps: their places, their inputs, and their turns at dQ.
namespace fullwarp::attn::mma {

/// Half of the places are replaced at once, so those of about so many steps on each side are always there.
template <class Layout>
constexpr int kNearSteps = Layout::kPlaceCount / 4;

template <class Layout>
__device__ __forceinline__ void place_steps(const BackwardArguments& arguments, int first) {
  const KeyTile& tile = Layout::tile();
  const int done = first + lane_index();
  if (lane_index() < 2 * kNearSteps<Layout> && done < tile.steps) {
    const QueryStep step = arguments.step(tile, done, Layout::kQueries);
    const RowIndex row = tile.sequence.query_row(step.head, step.first_row);
    using Element = const std::uint16_t;
    Layout::place(done) = {
        .rows = {arguments.problem.forward.q.row<Element>(row), arguments.problem.d_out.row<Element>(row)},
        .index = arguments.scratch.index(step.head, step.slab),
        .rows_left = tile.sequence.queries - step.first_row,
        .turn = arguments.turn(tile, step, Layout::kKeys, Layout::kQueries),
        .is_passing = done < tile.passing_steps,
        .is_masked =
            !tile.unmasked_queries.contains(IndexRange{step.first_row, step.first_row + Layout::kQueries}),
        .first_row = step.first_row,
        .head = step.head};
  }
  __syncwarp();
}

/// Like `load_async`, but without a branch.
template <class Layout>
__device__ __forceinline__ void load_step(const BackwardArguments& arguments, int done) {
  using T = typename Layout::T;
  using Rows = typename Layout::Rows;
  constexpr int kPassRows = Layout::kRoleThreads / kPanelRowChunks;
  static_assert(Layout::kQueries % kPassRows == 0);
  const Problem& problem = arguments.problem.forward;
  const StepPlace& step = Layout::place(done);
  // Read anew, so that no address stays in a register from one step to the next.
  unsigned thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  const auto row = static_cast<int>(thread % Layout::kRoleThreads / kPanelRowChunks);
  const auto chunk = static_cast<int>(thread % kPanelRowChunks);
  const int rows = step.rows_left - row;
  const void* const firsts[] = {step.rows[0], step.rows[1]};
  const auto load = [&](bool is_gradient, std::int64_t row_stride, int all_columns) {
    const SharedAddress to = Layout::rows(done, is_gradient).chunk(row, chunk);
    const T* from =
        static_cast<const T*>(firsts[is_gradient ? 1 : 0]) + row * row_stride + chunk * Rows::kChunkColumns;
    const int columns = all_columns - chunk * Rows::kChunkColumns;
#pragma unroll
    for (int pass = 0; pass < Layout::kQueries; pass += kPassRows, from += kPassRows * row_stride) {
#pragma unroll
      for (int panel = 0; panel < Rows::kPanels; ++panel) {
        copy_chunk_async(to + panel * Rows::kPanelBytes + pass * kPanelRowBytes,
                         from + panel * Rows::kPanelColumns,
                         pass < rows && panel * Rows::kPanelColumns < columns);
      }
    }
  };
  load(false, problem.q.row_stride, problem.dim);
  load(true, arguments.problem.d_out.row_stride, problem.value_dim);
}

template <class Layout>
__device__ __forceinline__ void load_statistics(const BackwardArguments& arguments, int done) {
  static_assert(Layout::kStatisticsBytes <= kWarpThreads * kChunkBytes);
  const StepPlace& step = Layout::place(done);
  const int offset = lane_index() * kChunkBytes;
  if (offset < Layout::kStatisticsBytes) {
    copy_chunk_async(Layout::statistics_address(done) + offset,
                     reinterpret_cast<const char*>(arguments.scratch.statistics + step.index) + offset,
                     offset / static_cast<int>(sizeof(SlabStatistics)) * kSlabRows < step.rows_left);
  }
  __syncwarp();
}

template <class Layout>
__device__ __forceinline__ TurnCounter turns_of(const BackwardArguments& arguments, int step) {
  return {arguments.scratch.turns + 2 * Layout::place(step).index};
}

/// The first step from `first` on for which the block is not known to have its turn. Each lane looks at one.
template <class Layout>
__device__ __forceinline__ int first_step_without_turn(const BackwardArguments& arguments, int first,
                                                       int steps) {
  const int step = first + lane_index();
  bool has_turn = false;
  if (lane_index() < kNearSteps<Layout> && step < steps) {
    const int turn = Layout::place(step).turn;
    has_turn = turn == 0 || turns_of<Layout>(arguments, step).is_at(turn);
  }
  const unsigned lanes = __ballot_sync(kWholeWarp, has_turn);
  return first + __popc(lanes & ~(lanes + 1));
}

/// For one warp, after a barrier that follows the step's additions.
template <class Layout>
__device__ __forceinline__ void finish_turn(const BackwardArguments& arguments, int step) {
  const StepPlace& place = Layout::place(step);
  if (lane_index() == 0 && place.is_passing != 0) turns_of<Layout>(arguments, step).finish(place.turn);
  __syncwarp();
}

}  // namespace fullwarp::attn::mma
