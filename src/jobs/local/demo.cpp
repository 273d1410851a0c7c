#include "jobs/local/demo.hpp"

#include <thread>

#include "base/allocation.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/memory.hpp"
#include "device/gpu/stream.hpp"
#include "device/gpu/timing_kernels.hpp"

namespace fullwarp::jobs {

Batch demo_batch(const std::string& fullwarp) {
  Batch batch;
  for (const char* name : {"tiny-kernels", "wide-kernels", "mostly-host"})
    batch.jobs.emplace_back(program_job({fullwarp, kDemoJobCommand, "--", name})).name = name;
  return batch;
}

void run_demo_job(const std::string& name) {
  if (name == "mostly-host") std::this_thread::sleep_for(Seconds(0.5));
  const auto multiprocessors = static_cast<std::size_t>(gpu::properties(0).multiprocessors);
  if constexpr (gpu::kBuiltWithCuda) {
    // Memory bandwidth goes roughly with the count of multiprocessors, so each takes about a second anywhere.
    const bool is_tiny = name == "tiny-kernels";
    const std::size_t bytes = is_tiny ? 64 * kKiB : multiprocessors * 8 * kMiB;
    const int wide_launches = name == "wide-kernels" ? 1'800 : 100;
    const int launches = is_tiny ? 130'000 : wide_launches;
    constexpr std::size_t kBytesPerBlock = 32 * kKiB;
    const gpu::OwnedStream owned = gpu::make_stream();
    Stream stream{owned.get()};
    const Allocation memory(gpu::direct_allocator(0), bytes, stream);
    gpu::fill_async(memory.data(), 0, bytes, stream);
    for (int launch = 0; launch < launches; ++launch) {
      gpu::launch(gpu::read_kernel(), static_cast<std::int64_t>(bytes / kBytesPerBlock), stream,
                  static_cast<void*>(memory.data()), bytes);
      gpu::synchronize(stream);
    }
  }
}

}  // namespace fullwarp::jobs
