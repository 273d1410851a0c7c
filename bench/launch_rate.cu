// Usage: launch_rate [idle]. Prints the host's time for one launch, in µs: of a tiny kernel, and of a long,
// wide one. With `idle` it only holds a context for a while, as a neighbour.
#include <algorithm>
#include <chrono>
#include <thread>

#include "../examples/jobs/common.cuh"

__global__ void tiny() {}

__global__ void long_and_wide() {
  for (const long long start = clock64(); clock64() - start < 40'000;) {
  }
}

/// Bursts that fit the driver's queue, so that no launch waits for the device.
double microseconds_per_launch(void (*kernel)(), int blocks, int bursts) {
  constexpr int kBurst = 50;
  std::vector<double> times;
  for (int burst = 0; burst < bursts; ++burst) {
    const auto start = std::chrono::steady_clock::now();
    for (int launch = 0; launch < kBurst; ++launch) kernel<<<blocks, 256>>>();
    times.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / kBurst);
    check(cudaDeviceSynchronize());
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

int main(int argc, char** /*argv*/) {
  if (argc > 1) {
    check(cudaFree(nullptr));
    std::this_thread::sleep_for(std::chrono::milliseconds(2500));
    return 0;
  }
  const double tiny_us = microseconds_per_launch(tiny, 1, 2000);
  std::printf("%.3f %.3f\n", tiny_us, microseconds_per_launch(long_and_wide, 4096, 100));
}
