#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <string>

#include "link/channel/borrowed_buffer.hpp"
#include "link/channel/lease_table.hpp"
#include "link/pool/pool_state.hpp"
#include "link/pool/shared_file.hpp"

namespace fullwarp::link {

/// The pool's first limit if the user gives none, and no single tensor may be larger.
inline constexpr std::size_t kDefaultPoolLimit = std::size_t{1} << 30;

/// What the parts of a publisher share.
struct ChannelState {
  ChannelState(std::string_view channel_name, const ChannelOptions& options);

  /// The caller holds the mutex.
  [[nodiscard]] ChannelStatus status();

  const ForkGuard fork_guard;
  const std::string name;
  const Delivery delivery;
  const bool shared_writes;
  const OnWait on_wait;
  /// For tensors; and, always on the CPU, for the manifests that describe messages.
  const std::shared_ptr<PoolState> pool, manifests;
  /// The most that the pool's limit can become.
  const std::size_t pool_capacity;
  const std::string gpu_uuid;
  SharedFile control_file;
  const ControlBlock control;

  /// Guards the members below.
  std::mutex mutex;
  LeaseTable leases;
  BorrowedBuffers borrowed;
  /// What the next `borrow` is likely to ask for. It is dropped before any other allocation.
  std::shared_ptr<BorrowedBuffer> next_buffer;
  bool is_closed = false;
  /// Once the GPU has failed, every call throws this.
  std::exception_ptr gpu_error;
};

}  // namespace fullwarp::link
