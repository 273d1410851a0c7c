// cp.async and the bulk copies, with and without a tensor map.
#include <algorithm>
#include <cstring>

#include "gpu_simulator/global_memory.hpp"
#include "gpu_simulator/machine.hpp"
#include "gpu_simulator/tensor_map.hpp"

namespace fullwarp::simulator {
namespace {

/// At most one chunk of a copy. Only `present` bytes exist in global memory: loads fill the rest with zeros.
struct Piece {
  std::byte* global = nullptr;
  std::uint32_t shared = 0;
  std::uint32_t present = 0;
};
using Pieces = std::vector<Piece>;

void load_piece(std::byte* to, const Piece& piece, std::size_t bytes) {
  if (piece.present == kChunkBytes) {
    std::memcpy(to, piece.global, kChunkBytes);
  } else {
    std::fill(std::copy_n(piece.global, piece.present, to), to + bytes, std::byte{0});
  }
}

Action copy_async(Statement& statement) {
  const bool has_policy = statement.take("L2::cache_hint");
  statement.ignore_memory_hints();
  require_form(statement.take_space() == Space::shared && statement.take_space() == Space::global);
  const Operand source_bytes = statement.operand(statement.groups.size() - (has_policy ? 2 : 1));
  return [=, to = statement.operand(0), from = statement.operand(1),
          bytes = statement.operand(2).value](Warp& warp) {
    Lanes<Piece> pieces;
    for_each_lane(warp.active, [&](int lane) {
      const std::uint32_t present = warp.words(source_bytes)[lane];
      if (present > bytes) throw Fault("the source is larger than the copy");
      if (present > 0) check_alignment(warp.value(from, lane), bytes);
      pieces[lane] = {present > 0 ? global_memory().at(warp.value(from, lane), present) : nullptr,
                      static_cast<std::uint32_t>(warp.value(to, lane)), present};
    });
    warp.copies.open.push_back(warp.timeline.start_awaited([pieces, &warp, bytes, lanes = warp.active] {
      for_each_lane(lanes, [&](int lane) {
        load_piece(warp.memory_to_write(Space::shared, pieces[lane].shared, bytes, lane), pieces[lane],
                   bytes);
      });
      warp.timeline.note_progress();
    }));
  };
}

Pieces pieces_of_range(std::uint64_t global, std::uint32_t shared, std::uint32_t bytes) {
  for (const std::uint64_t number : {global, std::uint64_t{shared}, std::uint64_t{bytes}})
    check_alignment(number, kChunkBytes);
  Pieces pieces;
  std::byte* const start = bytes > 0 ? global_memory().at(global, bytes) : nullptr;
  for (std::uint32_t at = 0; at < bytes; at += kChunkBytes)
    pieces.push_back({start + at, shared + at, kChunkBytes});
  return pieces;
}

using Coordinates = std::array<std::int64_t, EncodedTensorMap::kMostAxes>;

/// The address of a row of the box, unless it lies outside the tensor.
std::optional<std::uint64_t> row_address(const EncodedTensorMap& map, const Coordinates& origin,
                                         std::uint32_t row) {
  std::uint64_t address = map.address;
  for (std::uint32_t axis = 1; axis < map.rank; row /= map.box[axis++]) {
    const auto index = static_cast<std::uint64_t>(origin[axis] + row % map.box[axis]);
    if (index >= map.sizes[axis]) return std::nullopt;
    address += index * map.strides[axis];
  }
  return address;
}

Pieces pieces_of_box(const EncodedTensorMap& map, const Coordinates& origin, std::uint32_t shared) {
  const auto element = static_cast<std::int64_t>(map.strides[0]);
  const auto row_end = static_cast<std::int64_t>(map.sizes[0]) * element;
  check_alignment(shared, 128);
  check_alignment(origin[0] * element, kChunkBytes);
  std::uint32_t rows = 1;
  for (std::uint32_t axis = 1; axis < map.rank; ++axis) rows *= map.box[axis];
  Pieces pieces;
  pieces.reserve(rows * map.box[0] * element / kChunkBytes);
  for (std::uint32_t row = 0; row < rows; ++row) {
    const std::optional<std::uint64_t> address = row_address(map, origin, row);
    for (auto at = origin[0] * element; at < (origin[0] + map.box[0]) * element;
         at += kChunkBytes, shared += kChunkBytes) {
      Piece& piece = pieces.emplace_back(Piece{.shared = swizzled(shared, map.swizzle_bytes)});
      if (!address || at < 0 || at >= row_end) continue;
      piece.present = std::min<std::int64_t>(row_end - at, kChunkBytes);
      piece.global = global_memory().at(*address + at, piece.present);
    }
  }
  return pieces;
}

/// The operands of a bulk copy that say which bytes it moves.
struct BulkRegion {
  Pieces pieces(Warp& warp, int lane) const {
    const auto start = static_cast<std::uint32_t>(warp.value(shared, lane));
    if (global.size() == 1)
      return pieces_of_range(warp.value(global[0], lane), start, warp.words(bytes)[lane]);
    constexpr std::size_t kMapAlignment = 64;
    EncodedTensorMap map;
    std::memcpy(&map, warp.memory(Space::generic, warp.value(global[0], lane), kMapAlignment, lane),
                sizeof map);
    if (map.magic != EncodedTensorMap::kMagic || map.rank != global.size() - 1)
      throw Fault("this is no tensor map, or one of another rank");
    require_form(!adds || map.is_fp32);
    require_form(map.swizzle_bytes == kChunkBytes || map.swizzle_bytes == map.box[0] * map.strides[0]);
    Coordinates origin{};
    for (std::uint32_t axis = 0; axis < map.rank; ++axis)
      origin[axis] = static_cast<std::int32_t>(warp.words(global[axis + 1])[lane]);
    return pieces_of_box(map, origin, start);
  }

  /// An address, or a tensor map and coordinates.
  std::vector<Operand> global;
  Operand shared;
  Operand bytes;
  bool adds = false;
};

void start_bulk_load(Warp& warp, Pieces pieces, std::uint32_t mbarrier) {
  ++warp.block.loads_in_flight;
  warp.timeline.start([&block = warp.block, &timeline = warp.timeline, pieces = std::move(pieces), mbarrier] {
    for (const Piece& piece : pieces) load_piece(block.shared.write_async(piece.shared), piece, kChunkBytes);
    complete_transaction(block, mbarrier, static_cast<int>(pieces.size() * kChunkBytes));
    --block.loads_in_flight;
    timeline.note_progress();
  });
}

using FloatChunk = std::array<float, kChunkBytes / sizeof(float)>;

void store_piece(const Piece& piece, FloatChunk chunk, bool adds) {
  if (piece.present == 0) return;
  if (adds) {
    FloatChunk old{};
    std::memcpy(old.data(), piece.global, piece.present);
    std::ranges::transform(chunk, old, chunk.begin(), std::plus());
  }
  std::memcpy(piece.global, chunk.data(), piece.present);
}

void start_bulk_store(Warp& warp, int lane, Pieces pieces, bool adds) {
  struct Transfer {
    Pieces pieces;
    std::vector<FloatChunk> data;
  };
  const auto transfer = std::make_shared<Transfer>(Transfer{std::move(pieces)});
  const OperationHandle read = warp.timeline.start_awaited([&shared = warp.block.shared, transfer] {
    for (const Piece& piece : transfer->pieces)
      std::memcpy(transfer->data.emplace_back().data(), shared.read_async(piece.shared), kChunkBytes);
  });
  Warp::BulkGroups& groups = warp.bulk_copies_by_lane[lane];
  groups.reads.open.push_back(read);
  groups.writes.open.push_back(warp.timeline.start_awaited([&timeline = warp.timeline, transfer, read, adds] {
    timeline.complete(*read);
    for (std::size_t i = 0; i < transfer->pieces.size(); ++i)
      store_piece(transfer->pieces[i], transfer->data[i], adds);
    timeline.note_progress();
  }));
}

bool take_tensor_modifiers(Statement& statement) {
  statement.ignore({"1d", "2d", "3d", "4d", "5d", "tile"});
  statement.ignore_memory_hints();
  return statement.take("tensor");
}

template <bool kAdds>
Action copy_bulk(Statement& statement) {
  const bool tensor = take_tensor_modifiers(statement);
  require_form(!kAdds || (statement.take("add") && (tensor || statement.take("f32"))));
  const bool loads = statement.take_space() == Space::shared;
  require_form(statement.take_space() == (loads ? Space::global : Space::shared) &&
               statement.take(loads ? "mbarrier::complete_tx::bytes" : "bulk_group"));
  const BulkRegion region{statement.group(loads ? 1 : 0), statement.operand(loads ? 0 : 1),
                          tensor ? Operand{} : statement.operand(2), kAdds};
  const Operand mbarrier = loads ? statement.operand(tensor ? 2 : 3) : Operand{};
  return [=](Warp& warp) {
    for_each_lane(warp.active, [&](int lane) {
      if (loads) {
        start_bulk_load(warp, region.pieces(warp, lane),
                        static_cast<std::uint32_t>(warp.value(mbarrier, lane)));
      } else {
        start_bulk_store(warp, lane, region.pieces(warp, lane), kAdds);
      }
    });
  };
}

Action prefetch_bulk(Statement& statement) {
  statement.take_space();
  if (take_tensor_modifiers(statement)) return [](Warp&) {};
  return [from = statement.operand(0), bytes = statement.operand(1)](Warp& warp) {
    for_each_lane(warp.active,
                  [&](int lane) { pieces_of_range(warp.value(from, lane), 0, warp.words(bytes)[lane]); });
  };
}

Action commit_bulk(Statement&) {
  return [](Warp& warp) {
    for_each_lane(warp.active, [&](int lane) {
      warp.bulk_copies_by_lane[lane].reads.commit();
      warp.bulk_copies_by_lane[lane].writes.commit();
    });
  };
}

Action wait_bulk(Statement& statement) {
  return [only_reads = statement.take("read"), pending = statement.operand(0).value](Warp& warp) {
    for_each_lane(warp.active, [&](int lane) {
      warp.bulk_copies_by_lane[lane].reads.wait(warp.timeline, pending);
      if (!only_reads) warp.bulk_copies_by_lane[lane].writes.wait(warp.timeline, pending);
    });
  };
}

Action wait_copies(Statement& statement) {
  return [pending = statement.operand(0).value](Warp& warp) { warp.copies.wait(warp.timeline, pending); };
}

Action wait_all_copies(Statement&) {
  return [](Warp& warp) {
    warp.copies.commit();
    warp.copies.wait(warp.timeline, 0);
  };
}

}  // namespace

InstructionSet copy_instructions() {
  return {
      {"cp.async", copy_async},
      {"cp.async.commit_group",
       [](Statement&) -> Action { return [](Warp& warp) { warp.copies.commit(); }; }},
      {"cp.async.wait_group", wait_copies},
      {"cp.async.wait_all", wait_all_copies},
      {"cp.async.bulk", copy_bulk<false>},
      {"cp.reduce.async.bulk", copy_bulk<true>},
      {"cp.async.bulk.prefetch", prefetch_bulk},
      {"cp.async.bulk.commit_group", commit_bulk},
      {"cp.async.bulk.wait_group", wait_bulk},
  };
}

}  // namespace fullwarp::simulator
