#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "jobs/agent/libraries.hpp"

namespace fullwarp::jobs::agent {

/// Keeps a process on one partition of its device: wherever a thread would use the primary context, a green
/// context is made current in its place. The two share memory and modules.
class Confinement {
 public:
  /// `partition` is the value of `kPartitionVariable`.
  explicit Confinement(const std::string& partition);

  [[nodiscard]] static std::span<const abi::DriverCall> watched_calls();

  void on_runtime_call(std::uint32_t id, const abi::ApiCall& call);
  /// For a call that has returned.
  void on_driver_call(abi::DriverCall id);
  /// The process is exiting, and the driver may be gone before its last calls.
  void stop() { stopped_ = true; }
  void note_unconfined(const std::string& why);

  void report(ProcessStatus& status);

 private:
  void enter(bool even_without_a_context);
  void create();
  void release();

  unsigned index_ = 0, count_ = 0, size_ = 0;
  int (*get_current_)(void**);
  int (*set_current_)(void*);
  std::atomic<bool> stopped_ = false;
  std::atomic<void*> context_ = nullptr;

  std::mutex mutex_;
  void* primary_ = nullptr;
  void* green_ = nullptr;
  std::optional<std::int64_t> multiprocessors_;
  std::optional<std::string> why_not_;
};

}  // namespace fullwarp::jobs::agent
