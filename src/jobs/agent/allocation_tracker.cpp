#include "jobs/agent/allocation_tracker.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace fullwarp::jobs::agent {
namespace {

using enum abi::DriverCall;
using abi::Allocate, abi::AllocatePitched, abi::CreatePhysical, abi::Free, abi::MappedRange;

template <class Arguments>
const Arguments& arguments_of(const abi::ApiCall& call) {
  return *static_cast<const Arguments*>(call.arguments);
}

enum class MemoryEffect : std::uint8_t { none, allocates, allocates_pitched, creates, frees, maps, unmaps };

constexpr auto kMemoryCalls = std::to_array<std::pair<abi::DriverCall, MemoryEffect>>({
    {allocate, MemoryEffect::allocates},
    {allocate_managed, MemoryEffect::allocates},
    {allocate_async, MemoryEffect::allocates},
    {allocate_async_per_thread, MemoryEffect::allocates},
    {allocate_from_pool, MemoryEffect::allocates},
    {allocate_from_pool_per_thread, MemoryEffect::allocates},
    {allocate_pitched, MemoryEffect::allocates_pitched},
    {create_physical, MemoryEffect::creates},
    {abi::DriverCall::free, MemoryEffect::frees},
    {free_async, MemoryEffect::frees},
    {free_async_per_thread, MemoryEffect::frees},
    {map, MemoryEffect::maps},
    {unmap, MemoryEffect::unmaps},
});

MemoryEffect memory_effect_of(abi::DriverCall id) {
  for (const auto& [call, effect] : kMemoryCalls) {
    if (call == id) return effect;
  }
  return MemoryEffect::none;
}

std::uint64_t bytes_asked_for(MemoryEffect effect, const abi::ApiCall& call) {
  switch (effect) {
    case MemoryEffect::allocates: return arguments_of<Allocate>(call).bytes;
    case MemoryEffect::allocates_pitched:
      return arguments_of<AllocatePitched>(call).width * arguments_of<AllocatePitched>(call).height;
    case MemoryEffect::creates: return arguments_of<CreatePhysical>(call).bytes;
    default: return 0;
  }
}

}  // namespace

std::vector<abi::DriverCall> AllocationTracker::watched_calls() {
  std::vector<abi::DriverCall> calls;
  calls.reserve(std::size(kMemoryCalls));
  for (const auto& [call, effect] : kMemoryCalls) calls.push_back(call);
  return calls;
}

void AllocationTracker::note(abi::DriverCall id, const abi::ApiCall& call) {
  const MemoryEffect effect = memory_effect_of(id);
  const std::uint64_t asked = bytes_asked_for(effect, call);
  const std::scoped_lock lock(mutex_);
  if (*call.result == abi::kOutOfMemory) {
    ran_out_ = true;
    unmet_bytes_ = std::max<std::uint64_t>(unmet_bytes_, asked);
  }
  if (*call.result != abi::kSuccess) return;
  if (asked >= unmet_bytes_) unmet_bytes_ = 0;
  switch (effect) {
    case MemoryEffect::allocates: add(*arguments_of<Allocate>(call).address, asked); break;
    case MemoryEffect::allocates_pitched: {
      const auto& pitched = arguments_of<AllocatePitched>(call);
      add(*pitched.address, *pitched.pitch * pitched.height);
      break;
    }
    case MemoryEffect::frees: remove(arguments_of<Free>(call).address, 1); break;
    // Physical memory lives as long as it is mapped, even once its handle is released.
    case MemoryEffect::maps:
      add(arguments_of<MappedRange>(call).address, arguments_of<MappedRange>(call).bytes);
      break;
    case MemoryEffect::unmaps:
      remove(arguments_of<MappedRange>(call).address, arguments_of<MappedRange>(call).bytes);
      break;
    default: break;
  }
}

void AllocationTracker::add(std::uint64_t address, std::uint64_t bytes) {
  remove(address, 1);
  // Frameworks recover from a failure by giving back their cache, or by asking for less.
  ran_out_ = false;
  bytes_by_address_[address] = static_cast<std::int64_t>(bytes);
  held_bytes_ += static_cast<std::int64_t>(bytes);
  peak_bytes_ = std::max<std::int64_t>(peak_bytes_, held_bytes_);
}

void AllocationTracker::remove(std::uint64_t address, std::uint64_t range_bytes) {
  auto entry = bytes_by_address_.lower_bound(address);
  while (entry != bytes_by_address_.end() && entry->first - address < range_bytes) {
    held_bytes_ -= entry->second;
    entry = bytes_by_address_.erase(entry);
  }
}

}  // namespace fullwarp::jobs::agent
