#pragma once

#include <cstdint>

#include "attention/cuda/divisor.hpp"
#include "attention/problem.hpp"

namespace fullwarp::attn {

/// The order in which workers take tiles. Each is fixed before the launch, so a call needs no counter
/// in device memory and is safe in any graph, on any number of streams.
enum class TileOrder : std::uint8_t {
  /// Head after head. With no mask all tiles cost the same, and neighbours share their keys in L2.
  by_head,
  /// Head after head, a long causal tile together with a short one, so that all pairs cost the same.
  paired,
  /// The longest causal tiles of all heads first, dealt back and forth. It balances best, but reads
  /// every head's keys at once.
  longest_first,
};

/// Some query rows of one head against a range of key blocks. The range is never empty.
struct Tile {
  int batch = 0;
  int head = 0;
  int kv_head = 0;
  int first_row = 0;
  int split = 0;
  int first_block = 0;
  int last_block = 0;
};

struct Schedule {
  TileOrder order = TileOrder::by_head;
  int workers = 0;
  /// What is dealt out: tiles, or pairs of them.
  int units = 0;
  int tile_rows = 0;
  int row_tiles = 0;
  int blocks_per_split = 0;
  Divisor block_keys;
  Divisor splits;
  Divisor units_per_head;
  Divisor heads;
  Divisor batch_heads;
  Divisor group;
};

/// Walks the tiles of one worker.
class TileCursor {
 public:
  FULLWARP_HOST_DEVICE TileCursor(const Problem& problem, const Schedule& schedule, int worker)
      : problem_(problem), schedule_(schedule), worker_(worker) {}

  /// False once the worker is done. Every worker has at least one tile.
  FULLWARP_HOST_DEVICE bool next(Tile& tile) {
    const Schedule& s = schedule_;
    while (true) {
      const bool odd = (step_ & 1) != 0;
      const int round = s.order == TileOrder::paired ? step_ >> 1 : step_;
      const int seat = s.order == TileOrder::longest_first && odd ? s.workers - 1 - worker_ : worker_;
      const int unit = round * s.workers + seat;
      if (unit >= s.units) return false;
      ++step_;

      const int unsplit = s.splits.quotient(unit);
      const bool across_heads = s.order == TileOrder::longest_first;
      const int batch_head =
          across_heads ? s.batch_heads.remainder(unsplit) : s.units_per_head.quotient(unsplit);
      const int rank = across_heads ? s.batch_heads.quotient(unsplit) : s.units_per_head.remainder(unsplit);
      // Of an odd number of tiles, the longest has no partner.
      const int row_tile =
          s.order == TileOrder::paired && odd ? rank - (s.row_tiles & 1) : s.row_tiles - 1 - rank;
      if (row_tile < 0) continue;

      tile = locate(batch_head, row_tile, s.splits.remainder(unit));
      return true;
    }
  }

 private:
  [[nodiscard]] FULLWARP_HOST_DEVICE Tile locate(int batch_head, int row_tile, int split) const {
    const Schedule& s = schedule_;
    Tile tile;
    tile.batch = s.heads.quotient(batch_head);
    tile.head = s.heads.remainder(batch_head);
    tile.kv_head = s.group.quotient(tile.head);
    tile.first_row = row_tile * s.tile_rows;
    tile.split = split;
    tile.first_block = split * s.blocks_per_split;

    const int end_row = tile.first_row + s.tile_rows;
    const int keys = problem_.visible_keys((end_row < problem_.queries ? end_row : problem_.queries) - 1);
    const int visible_blocks = s.block_keys.quotient(keys + s.block_keys.value() - 1);
    const int split_end = tile.first_block + s.blocks_per_split;
    const int end_block = visible_blocks < split_end ? visible_blocks : split_end;
    // A tile that sees nothing runs one block, all masked: that writes its zeros with no special case.
    tile.last_block = end_block > tile.first_block ? end_block - 1 : tile.first_block;
    return tile;
  }

  const Problem& problem_;
  const Schedule& schedule_;
  int worker_;
  int step_ = 0;
};

}  // namespace fullwarp::attn
