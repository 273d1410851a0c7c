#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "fullwarp/core/device.hpp"

struct CUevent_st;
struct CUgraphExec_st;

namespace fullwarp::gpu {

struct Destroy {
  void operator()(CUstream_st* stream) const;
  void operator()(CUevent_st* event) const;
  void operator()(CUgraphExec_st* graph) const;
};

using OwnedStream = std::unique_ptr<CUstream_st, Destroy>;

/// A stream on the current device that does not synchronise with the default one.
[[nodiscard]] OwnedStream make_stream();
void synchronize(Stream stream);

class Event {
 public:
  Event();

  void record(Stream stream);
  /// Waits for this event.
  [[nodiscard]] std::chrono::duration<double> time_since(const Event& earlier) const;

 private:
  std::unique_ptr<CUevent_st, Destroy> event_;
};

/// Work captured once and replayed with one launch.
class Graph {
 public:
  /// Captures what `enqueue` puts on `stream`. If it throws, the stream is left usable.
  Graph(Stream stream, const std::function<void()>& enqueue);

  void launch(Stream stream) const;

 private:
  std::unique_ptr<CUgraphExec_st, Destroy> graph_;
};

}  // namespace fullwarp::gpu
