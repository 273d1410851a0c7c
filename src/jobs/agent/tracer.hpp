#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "jobs/agent/libraries.hpp"
#include "jobs/agent/shared/trace_builder.hpp"

namespace fullwarp::jobs::agent {

/// Takes CUPTI's records of kernels and copies. A process has one, and never destroys it.
class Tracer {
 public:
  /// Every event also goes to `events_path`, if given. Throws `Unsupported`.
  Tracer(const Library& cupti, const std::optional<std::string>& events_path);

  /// Turns on the timing of every kernel and copy.
  void start() const;
  /// It must come before `stop`.
  void pause() const;

  /// Folds in the buffers that CUPTI has handed back; with `flush`, it asks for the finished ones first.
  void collect(bool flush);
  /// Takes every record, and turns tracing off. Gives the reason if some were lost.
  [[nodiscard]] std::optional<std::string> stop();

  /// Kernels that were timed.
  [[nodiscard]] std::int64_t launches() const { return launches_; }
  /// Null until the GPU has done something.
  [[nodiscard]] TraceBuilder* builder() { return builder_ ? &*builder_ : nullptr; }
  [[nodiscard]] Trace trace() const { return builder_ ? builder_->trace() : Trace(); }

 private:
  struct ActivityBuffer {
    std::uint8_t* data;
    std::size_t used_bytes;
  };

  static abi::OnBufferWanted provide_buffer;
  static abi::OnBufferFilled receive_buffer;

  void read(const ActivityBuffer& buffer, std::vector<TraceEvent>& events);
  [[nodiscard]] TraceBuilder& builder_for(std::uint32_t device);

  const Library* cupti_;
  std::int64_t origin_ns_;
  /// From CUPTI's clock to CLOCK_MONOTONIC.
  std::int64_t clock_offset_ns_ = 0;
  std::optional<TraceBuilder> builder_;
  std::optional<File> events_file_;
  std::int64_t launches_ = 0, events_written_ = 0;

  /// For what CUPTI's threads touch.
  std::mutex mutex_;
  std::vector<ActivityBuffer> filled_;
  std::vector<std::uint8_t*> spare_;
  std::atomic<int> buffers_out_ = 0;
};

}  // namespace fullwarp::jobs::agent
