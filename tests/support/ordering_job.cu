// Usage: ordering_job. Launches long, wide kernels in every way that CUDA has, each reading what the one
// before wrote, and fails if any result is not that of running them in order. It also says how many
// multiprocessors one got.
#include <cooperative_groups.h>

#include <numeric>
#include <thread>

#include "../../examples/jobs/common.cuh"

constexpr int kThreads = 256, kBlocks = 4096, kCells = kThreads * kBlocks;
constexpr int kRounds = 200;

/// Adds 1 to each cell slowly, so that a kernel or a copy that overlapped it would lose an update.
__device__ void add_slowly(int* cells) {
  int* cell = cells + (gridDim.x - 1 - blockIdx.x) * kThreads + threadIdx.x;
  const int before = *static_cast<volatile int*>(cell);
  for (const long long start = clock64(); clock64() - start < 60'000;) {
  }
  *cell = before + 1;
}

__global__ void add_one(int* cells) { add_slowly(cells); }
__global__ void add_one_in_clusters(int* cells) { add_slowly(cells); }

__global__ void mark_multiprocessors(int* cells, int* marks) {
  unsigned number = 0;
  asm("mov.u32 %0, %%smid;" : "=r"(number));
  marks[number] = 1;
  add_slowly(cells);
}

__global__ void add_one_together(int* cells) {
  cooperative_groups::this_grid().sync();
  for (int i = blockIdx.x * kThreads + threadIdx.x; i < kCells; i += gridDim.x * kThreads) ++cells[i];
}

template <class Work>
void expect(const char* way, int total, Work work) {
  const DeviceArray<int> cells(std::vector<int>(kCells, 0));
  check(cudaDeviceSynchronize());
  work(cells.data());
  for (const int cell : cells.to_host()) {
    if (cell == total) continue;
    std::printf("%s: %d, not %d\n", way, cell, total);
    std::exit(1);
  }
  std::printf("%s: %d\n", way, total);
}

void add_on(cudaStream_t stream, int* cells, int rounds = kRounds) {
  for (int round = 0; round < rounds; ++round) add_one<<<kBlocks, kThreads, 0, stream>>>(cells);
}

cudaStream_t new_stream(unsigned flags) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

void try_streams() {
  expect("the default stream", kRounds, [](int* cells) { add_on(nullptr, cells); });
  expect("a blocking stream and the default one", 3 * kRounds, [](int* cells) {
    const cudaStream_t own = new_stream(cudaStreamDefault);
    for (int round = 0; round < kRounds; ++round) {
      for (const cudaStream_t stream : {own, cudaStreamLegacy, cudaStreamPerThread}) add_on(stream, cells, 1);
    }
  });
  expect("events", kRounds, [](int* cells) {
    const cudaStream_t streams[] = {new_stream(cudaStreamNonBlocking), new_stream(cudaStreamNonBlocking)};
    cudaEvent_t done = nullptr;
    check(cudaEventCreate(&done));
    for (int round = 0; round < kRounds; ++round) {
      check(cudaStreamWaitEvent(streams[round % 2], done));
      add_on(streams[round % 2], cells, 1);
      check(cudaEventRecord(done, streams[round % 2]));
    }
    check(cudaEventSynchronize(done));
  });
  expect("fills", 1, [](int* cells) {
    const cudaStream_t own = new_stream(cudaStreamNonBlocking);
    for (int round = 0; round < kRounds; ++round) {
      check(cudaMemsetAsync(cells, 0, kCells * sizeof(int), own));
      add_on(own, cells, 1);
    }
    check(cudaStreamSynchronize(own));
  });
  expect("two threads on one stream", 2 * kRounds, [](int* cells) {
    std::thread other([&] { add_on(nullptr, cells); });
    add_on(nullptr, cells);
    other.join();
  });
}

void try_kinds() {
  expect("a configured launch", kRounds, [](int* cells) {
    const cudaLaunchConfig_t configuration{kBlocks, kThreads};
    for (int round = 0; round < kRounds; ++round) check(cudaLaunchKernelEx(&configuration, add_one, cells));
  });
  expect("a graph", 10, [](int* cells) {
    const cudaStream_t own = new_stream(cudaStreamDefault);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    check(cudaStreamBeginCapture(own, cudaStreamCaptureModeGlobal));
    add_on(own, cells, 2);
    check(cudaStreamEndCapture(own, &graph));
    check(cudaGraphInstantiate(&ready, graph));
    for (int round = 0; round < 5; ++round) check(cudaGraphLaunch(ready, own));
  });
  expect("a cooperative launch", 2 * 7, [](int* cells) {
    void* arguments[] = {&cells};
    for (int round = 0; round < 7; ++round) {
      add_on(nullptr, cells, 1);
      check(cudaLaunchCooperativeKernel(add_one_together, 16, kThreads, arguments));
    }
  });
  int has_clusters = 0;
  check(cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, 0));
  expect("clusters", 9 * has_clusters, [&](int* cells) {
    cudaLaunchAttribute pairs{cudaLaunchAttributeClusterDimension};
    pairs.val.clusterDim = {2, 1, 1};
    const cudaLaunchConfig_t configuration{kBlocks, kThreads, 0, nullptr, &pairs, 1};
    for (int round = 0; round < 9 * has_clusters; ++round)
      check(cudaLaunchKernelEx(&configuration, add_one_in_clusters, cells));
  });
}

void count_multiprocessors() {
  const DeviceArray<int> marks(std::vector<int>(1024, 0));
  expect("marks", 5, [&](int* cells) {
    for (int round = 0; round < 5; ++round) mark_multiprocessors<<<kBlocks, kThreads>>>(cells, marks.data());
  });
  const std::vector<int> marked = marks.to_host();
  std::printf("multiprocessors: %d\n", std::accumulate(marked.begin(), marked.end(), 0));
}

int main() {
  try_streams();
  try_kinds();
  check(cudaDeviceReset());
  expect("after a reset", kRounds, [](int* cells) { add_on(nullptr, cells); });
  count_multiprocessors();
}
