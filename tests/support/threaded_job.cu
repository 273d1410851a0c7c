// Usage: threaded_job [ROUNDS]. One thread fills memory, while another makes the agent switch timing off and
// on in every round: dense launches pause it, and a graph ends the pause.
#include <atomic>
#include <chrono>
#include <thread>

#include "../../examples/jobs/common.cuh"

__global__ void count(int* total) { ++*total; }

int main(int argc, char** argv) {
  constexpr int kLaunchesPerRound = 600, kFilled = 1 << 20;
  const int rounds = argument(argc, argv, 1, 300);
  const DeviceArray<int> total(std::vector<int>(1, 0)), filled(kFilled);
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  count<<<1, 1, 0, stream>>>(total.data());
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&ready, graph));

  std::atomic<bool> is_done = false;
  std::thread other([&] {
    while (!is_done) {
      check(cudaMemsetAsync(filled.data(), 0, kFilled * sizeof(int), stream));
      std::this_thread::sleep_for(std::chrono::microseconds(10));
    }
  });
  for (int round = 0; round < rounds; ++round) {
    for (int launch = 1; launch < kLaunchesPerRound; ++launch) {
      count<<<1, 1, 0, stream>>>(total.data());
      if (launch % 8 == 0) check(cudaStreamSynchronize(stream));
    }
    check(cudaGraphLaunch(ready, stream));
  }
  is_done = true;
  other.join();
  check(cudaStreamSynchronize(stream));
  return total.to_host()[0] == rounds * kLaunchesPerRound ? 0 : 1;
}
