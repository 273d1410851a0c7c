// Usage: ordering_job. Launches long, wide kernels in every way that CUDA has, each reading what the one
// before wrote, and fails if any result is not that of running them in order. It also says how many
// multiprocessors one got.
#include <cooperative_groups.h>

#include <atomic>
#include <chrono>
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

__global__ void note_unequal_cells(const int* cells, int* torn) {
  if (cells[blockIdx.x * kThreads + threadIdx.x] != cells[0]) *torn = 1;
}

__constant__ int constant_step;

/// It adds less unless it has the job's constant, and a heap larger than the default.
__global__ void add_by_way_of_the_context(int* cells) {
  add_slowly(cells);
  int* cell = cells + (gridDim.x - 1 - blockIdx.x) * kThreads + threadIdx.x;
  *cell += constant_step - 1;
  if (cell != cells) return;
  void* large = malloc(64 << 20);
  if (large == nullptr) *cell = 0;
  free(large);
  printf("a kernel prints %d\n", *cell);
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
  // A fill that fell inside a kernel would leave some cells of each.
  expect("another thread's fills", 0, [](int* cells) {
    const cudaStream_t shared = new_stream(cudaStreamNonBlocking);
    const DeviceArray<int> torn(std::vector<int>(1, 0));
    std::atomic<bool> is_done = false;
    std::thread other([&] {
      for (int fill = 0; !is_done && fill < 100 * kRounds; ++fill) {
        check(cudaMemsetAsync(cells, 0, kCells * sizeof(int), shared));
        std::this_thread::sleep_for(std::chrono::microseconds(20));
      }
    });
    for (int round = 0; round < 5 * kRounds; ++round) {
      add_on(shared, cells, 1);
      note_unequal_cells<<<kBlocks, kThreads, 0, shared>>>(cells, torn.data());
      check(cudaStreamSynchronize(shared));
    }
    is_done = true;
    other.join();
    check(cudaDeviceSynchronize());
    check(cudaMemset(cells, torn.to_host()[0], kCells * sizeof(int)));
  });
}

void try_context_state() {
  expect("symbols, limits and attributes", 5 * 7, [](int* cells) {
    constexpr int kSharedBytes = 60'000;
    const int step = 7;
    check(cudaMemcpyToSymbol(constant_step, &step, sizeof step));
    check(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 256 << 20));
    check(cudaFuncSetAttribute(add_by_way_of_the_context, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               kSharedBytes));
    for (int round = 0; round < 5; ++round)
      add_by_way_of_the_context<<<kBlocks, kThreads, kSharedBytes>>>(cells);
    check(cudaDeviceSynchronize());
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
  try_context_state();
  check(cudaDeviceReset());
  expect("after a reset", kRounds, [](int* cells) { add_on(nullptr, cells); });
  count_multiprocessors();
}
