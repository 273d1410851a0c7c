#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include "jobs/agent/launch.hpp"
#include "jobs/agent/shared/kernel_book.hpp"
#include "jobs/agent/shared/tally.hpp"

namespace fullwarp::jobs::agent {

/// One kernel in one shape.
struct SeenKernel {
  std::string name;
  std::int64_t blocks = 0, threads = 0;
  std::uint64_t key = 0;
  /// Of one launch. Empty until it has a profile.
  std::optional<Slice> cost{};
  /// Its number in the tally, once that has timed it often enough.
  std::optional<std::uint32_t> number{};
  std::int64_t launches = 0, untimed = 0;
  /// What the driver says of it, once asked: how it is launched, and whether its blocks outnumber the places.
  std::optional<LaunchKind> kind{};
  bool queues_blocks = false;
  /// Its launches on a lane, by the lane's multiprocessors.
  std::map<int, std::int64_t> moved{};
};

/// The kernels that a process has launched. It does no locking.
class KernelTable {
 public:
  /// `book` must outlive it.
  explicit KernelTable(std::span<const KernelProfile> book) : book_(book) {}

  /// Null for a graph, and for a new kernel once the table is full. It stays where it is.
  [[nodiscard]] SeenKernel* find(const Launch& launch);
  /// Takes the profile of each kernel that has been timed `least_launches` times.
  void learn_from(const Tally& tally, std::int64_t least_launches);

  [[nodiscard]] bool is_full() const;
  [[nodiscard]] std::deque<SeenKernel>& all() { return kernels_; }
  [[nodiscard]] const std::deque<SeenKernel>& all() const { return kernels_; }

 private:
  /// A function's handle is used again once its module is unloaded, so the name's address counts too.
  struct Handle {
    const void *function, *name;
    std::int64_t blocks, threads, shared_bytes;

    friend bool operator==(const Handle&, const Handle&) = default;
  };
  struct HandleHash {
    std::size_t operator()(const Handle& handle) const;
  };

  std::span<const KernelProfile> book_;
  std::deque<SeenKernel> kernels_;
  std::unordered_map<Handle, SeenKernel*, HandleHash> by_handle_;
  /// The tally's numbers by key, for its first `numbered_` kernels. It tells more shapes apart than a key
  /// does.
  std::unordered_multimap<std::uint64_t, std::uint32_t> numbers_;
  std::uint32_t numbered_ = 0;
};

}  // namespace fullwarp::jobs::agent
