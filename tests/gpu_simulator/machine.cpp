#include "gpu_simulator/machine.hpp"

#include <fmt/core.h>

#include "gpu_simulator/global_memory.hpp"

namespace fullwarp::simulator {
namespace {

/// Loops over this table vectorise, where loops over shifts do not.
constexpr Words kLaneBits = [] {
  Words bits{};
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = 1U << lane;
  return bits;
}();

Integers extended(const Integers& values, Type type) {
  const std::uint64_t mask = ~std::uint64_t{0} >> (64 - type.bits);
  const std::uint64_t sign = type.is_signed ? std::uint64_t{1} << (type.bits - 1) : 0;
  Integers result;
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = ((values[lane] & mask) ^ sign) - sign;
  return result;
}

Space resolve_generic(Space space, std::uint64_t& address) {
  if (space != Space::generic) return space;
  for (const Space inner : {Space::shared, Space::local, Space::param}) {
    if (address >> 32 != window_of(inner) >> 32) continue;
    address -= window_of(inner);
    return inner;
  }
  return Space::global;
}

void check_within(const char* space, std::uint64_t address, std::size_t bytes, std::size_t size) {
  if (address > size || bytes > size - address)
    throw Fault(
        fmt::format("{} bytes at {} address {} lie outside the {} that exist", bytes, space, address, size));
}

}  // namespace

void check_alignment(std::uint64_t address, std::size_t alignment) {
  if ((address & (alignment - 1)) != 0)
    throw Fault(fmt::format("address or size {:#x} is not aligned to {} bytes", address, alignment));
}

SharedMemory::SharedMemory(std::size_t end, int threads) : bytes_(end, kFreshByte), fences_(threads) {}

void SharedMemory::note_store(std::uint64_t address, int thread, int line) {
  if (stores_.empty()) stores_.resize(bytes_.size() / kChunkBytes + 1);
  stores_[address / kChunkBytes] = {thread, line, fences_[thread], arrivals_[thread / kLanes]};
}

std::byte* SharedMemory::write_async(std::uint32_t address) {
  std::byte* const chunk = at(address, kChunkBytes);
  if (!stores_.empty()) stores_[address / kChunkBytes] = {};
  return chunk;
}

void SharedMemory::refuse(std::uint64_t address, std::size_t bytes) const {
  throw Fault(fmt::format("{} bytes at shared address {} lie outside the block's memory, from {} to {}",
                          bytes, address, kSharedStart, bytes_.size()));
}

void SharedMemory::check_fenced(std::uint32_t address) const {
  const Store& store = stores_[address / kChunkBytes];
  if (store.thread < 0 || fences_[store.thread] != store.fences_before) return;
  if (fenced_arrivals_[store.thread / kLanes] > store.arrivals_before) return;
  throw Fault(
      fmt::format("thread {} wrote shared address {} at PTX line {}, and ran no fence.proxy.async before "
                  "this asynchronous read",
                  store.thread, address, store.line));
}

Integers Warp::integers(const Operand& operand, Type type) const {
  const Words* const low = &words(operand);
  Integers values;
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = low[0][lane];
  if (operand.wide && type.bits == 64) {
    for (int lane = 0; lane < kLanes; ++lane) values[lane] |= std::uint64_t{low[1][lane]} << 32;
  }
  return extended(values, type);
}

LaneMask Warp::predicate(const Operand& operand) const {
  const Words& values = words(operand);
  LaneMask lanes = 0;
  for (int lane = 0; lane < kLanes; ++lane) lanes |= kLaneBits[lane] & (0 - (values[lane] & 1));
  return operand.negated ? ~lanes : lanes;
}

void Warp::set(const Operand& operand, const Words& values) {
  Words& target = registers[operand.slot];
  if (active == kAllLanes) {
    target = values;
    return;
  }
  Words blended;
  for (int lane = 0; lane < kLanes; ++lane) {
    const std::uint32_t taken = (active & kLaneBits[lane]) != 0 ? ~0U : 0;
    blended[lane] = (values[lane] & taken) | (target[lane] & ~taken);
  }
  target = blended;
}

void Warp::set(const Operand& operand, const Integers& values, Type type) {
  const Integers whole = extended(values, type);
  Words half;
  for (int lane = 0; lane < kLanes; ++lane) half[lane] = static_cast<std::uint32_t>(whole[lane]);
  set(operand, half);
  if (!operand.wide) return;
  for (int lane = 0; lane < kLanes; ++lane) half[lane] = static_cast<std::uint32_t>(whole[lane] >> 32);
  set({.slot = operand.slot + 1}, half);
}

void Warp::set_predicate(const Operand& operand, LaneMask lanes) {
  Words values;
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = (lanes & kLaneBits[lane]) != 0 ? 1 : 0;
  set(operand, values);
}

std::byte* Warp::memory(Space space, std::uint64_t address, std::size_t bytes, int lane) {
  check_alignment(address, bytes);
  switch (resolve_generic(space, address)) {
    case Space::shared: return block.shared.at(address, bytes);
    case Space::local:
      check_within("local", address, bytes, local.size() / kLanes);
      return local.data() + local.size() / kLanes * lane + address;
    case Space::param:
      check_within("parameter", address, bytes, block.parameters.size());
      return block.parameters.data() + address;
    default: return global_memory().at(address, bytes);
  }
}

std::byte* Warp::memory_to_write(Space space, std::uint64_t address, std::size_t bytes, int lane) {
  space = resolve_generic(space, address);
  if (space == Space::param) throw Fault("a kernel's parameters cannot be written");
  std::byte* const place = memory(space, address, bytes, lane);
  if (space == Space::shared) block.shared.note_store(address, thread(lane), timeline.site.instruction->line);
  return place;
}

void Warp::wait_for(const char* what, std::uint64_t which) {
  path.waiting = true;
  last_wait = {timeline.site.instruction, what, which};
}

}  // namespace fullwarp::simulator
