#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "base/descriptor.hpp"

// A forked child, such as a data loader's worker, has copies of its parent's objects but not its threads.
// It must neither keep the parent's leases alive nor end them.
namespace fullwarp::link {

/// One more in a child than in its parent.
inline std::atomic<unsigned> fork_generation{0};

/// Tells the process that made it from a forked child.
class ForkGuard {
 public:
  ForkGuard();

  [[nodiscard]] bool is_same_process() const {
    return generation_ == fork_generation.load(std::memory_order_relaxed);
  }

  /// Throws `InvalidInput` in a forked child. `what` is "a pool" or the like.
  void require_same_process(const char* what) const {
    if (!is_same_process()) refuse(what);
  }

 private:
  [[noreturn]] static void refuse(const char* what);

  unsigned generation_;
};

/// For what a forked child cannot destroy, such as an object with a thread.
template <class Value>
void leak(std::unique_ptr<Value>& owner) {
  [[maybe_unused]] const Value* left = owner.release();
}

/// A socket or file that a forked child does not inherit, so that it ends with this process.
class CloseOnForkDescriptor {
 public:
  CloseOnForkDescriptor() = default;
  /// No fork can come between `open` and the registration of its descriptor. `errno` is kept.
  explicit CloseOnForkDescriptor(const std::function<int()>& open);
  /// Throws `Error` if the process has no room for another file.
  [[nodiscard]] static CloseOnForkDescriptor copy_of(const Descriptor& descriptor);
  CloseOnForkDescriptor(CloseOnForkDescriptor&&) noexcept = default;
  CloseOnForkDescriptor& operator=(CloseOnForkDescriptor other) noexcept;
  ~CloseOnForkDescriptor();

  [[nodiscard]] int get() const { return descriptor_.get(); }
  [[nodiscard]] bool is_open() const { return descriptor_.is_open(); }

 private:
  Descriptor descriptor_;
};

}  // namespace fullwarp::link
