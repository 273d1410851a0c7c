#include "jobs/agent/allocations.hpp"

#include <algorithm>
#include <array>

namespace fullwarp::jobs::agent {
namespace {

using enum abi::DriverCall;

// The leading arguments of each kind of call.
struct Allocate {
  const std::uint64_t* address;
  std::uint64_t bytes;
};
struct AllocatePitched {
  const std::uint64_t *address, *pitch;
  std::uint64_t width, height;
};
struct Free {
  std::uint64_t address;
};
struct Range {
  std::uint64_t address, bytes;
};

template <class Arguments>
const Arguments& arguments_of(const abi::ApiCall& call) {
  return *static_cast<const Arguments*>(call.arguments);
}

std::uint64_t bytes_asked_for(abi::DriverCall id, const abi::ApiCall& call) {
  switch (id) {
    case allocate:
    case allocate_managed:
    case allocate_async:
    case allocate_async_per_thread:
    case allocate_from_pool:
    case allocate_from_pool_per_thread:
    case create_physical: return arguments_of<Allocate>(call).bytes;
    case allocate_pitched:
      return arguments_of<AllocatePitched>(call).width * arguments_of<AllocatePitched>(call).height;
    default: return 0;
  }
}

}  // namespace

std::span<const abi::DriverCall> Allocations::watched_calls() {
  static constexpr std::array kCalls{allocate,
                                     allocate_pitched,
                                     allocate_managed,
                                     allocate_async,
                                     allocate_async_per_thread,
                                     allocate_from_pool,
                                     allocate_from_pool_per_thread,
                                     abi::DriverCall::free,
                                     free_async,
                                     free_async_per_thread,
                                     create_physical,
                                     map,
                                     unmap};
  return kCalls;
}

void Allocations::note(abi::DriverCall id, const abi::ApiCall& call) {
  const std::uint64_t asked = bytes_asked_for(id, call);
  const std::scoped_lock lock(mutex_);
  if (*call.result == abi::kOutOfMemory) {
    ran_out_ = true;
    unmet_bytes_ = std::max<std::uint64_t>(unmet_bytes_, asked);
  }
  if (*call.result != abi::kSuccess) return;
  if (asked >= unmet_bytes_) unmet_bytes_ = 0;
  switch (id) {
    case allocate:
    case allocate_managed:
    case allocate_async:
    case allocate_async_per_thread:
    case allocate_from_pool:
    case allocate_from_pool_per_thread:
      take(*arguments_of<Allocate>(call).address, arguments_of<Allocate>(call).bytes);
      break;
    case allocate_pitched: {
      const auto& pitched = arguments_of<AllocatePitched>(call);
      take(*pitched.address, *pitched.pitch * pitched.height);
      break;
    }
    case abi::DriverCall::free:
    case free_async:
    case free_async_per_thread: give_back(arguments_of<Free>(call).address, 1); break;
    // Physical memory lives as long as it is mapped, even once its handle is released.
    case map: take(arguments_of<Range>(call).address, arguments_of<Range>(call).bytes); break;
    case unmap: give_back(arguments_of<Range>(call).address, arguments_of<Range>(call).bytes); break;
    default: break;
  }
}

void Allocations::take(std::uint64_t address, std::uint64_t bytes) {
  give_back(address, 1);
  // Frameworks recover from a failure by giving back their cache, or by asking for less.
  ran_out_ = false;
  bytes_by_address_[address] = static_cast<std::int64_t>(bytes);
  held_bytes_ += static_cast<std::int64_t>(bytes);
  peak_bytes_ = std::max<std::int64_t>(peak_bytes_, held_bytes_);
}

void Allocations::give_back(std::uint64_t address, std::uint64_t range_bytes) {
  auto entry = bytes_by_address_.lower_bound(address);
  while (entry != bytes_by_address_.end() && entry->first - address < range_bytes) {
    held_bytes_ -= entry->second;
    entry = bytes_by_address_.erase(entry);
  }
}

}  // namespace fullwarp::jobs::agent
