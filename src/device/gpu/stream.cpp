#include "device/gpu/stream.hpp"

#include "device/gpu/check.hpp"

namespace fullwarp::gpu {

void Destroy::operator()(CUstream_st* stream) const { cudaStreamDestroy(stream); }
void Destroy::operator()(CUevent_st* event) const { cudaEventDestroy(event); }
void Destroy::operator()(CUgraphExec_st* graph) const { cudaGraphExecDestroy(graph); }

OwnedStream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return OwnedStream(stream);
}

void synchronize(Stream stream) { check(cudaStreamSynchronize(stream), "running the queued work"); }

Event::Event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "creating an event");
  event_.reset(event);
}

void Event::record(Stream stream) { check(cudaEventRecord(event_.get(), stream), "recording an event"); }

std::chrono::duration<double> Event::time_since(const Event& earlier) const {
  check(cudaEventSynchronize(event_.get()), "running the queued work");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, earlier.event_.get(), event_.get()), "reading an event's time");
  return std::chrono::duration<double, std::milli>(milliseconds);
}

Graph::Graph(Stream stream, const std::function<void()>& enqueue) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "starting a graph capture");
  cudaGraph_t captured = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &captured) == cudaSuccess) cudaGraphDestroy(captured);
    static_cast<void>(cudaGetLastError());
    throw;
  }
  check(cudaStreamEndCapture(stream, &captured), "ending a graph capture");
  cudaGraphExec_t graph = nullptr;
  const cudaError_t status = cudaGraphInstantiateWithFlags(&graph, captured, 0);
  cudaGraphDestroy(captured);
  check(status, "instantiating a graph");
  graph_.reset(graph);
  check(cudaGraphUpload(graph, stream), "uploading a graph");
}

void Graph::launch(Stream stream) const { check(cudaGraphLaunch(graph_.get(), stream), "launching a graph"); }

}  // namespace fullwarp::gpu
