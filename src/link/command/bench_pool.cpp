#include <fmt/core.h>

#include <cstdlib>
#include <memory>

#include "base/arithmetic.hpp"
#include "device/cpu/memory.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/memory.hpp"
#include "device/gpu/stream.hpp"
#include "fullwarp/link/pool.hpp"
#include "link/command/bench_rounds.hpp"

namespace fullwarp::link {
namespace {

class Malloc final : public Allocator {
 public:
  void* allocate(std::size_t bytes, Stream /*stream*/) override {
    void* block = std::malloc(bytes);
    if (block == nullptr) throw OutOfMemory("malloc refused " + format_bytes(bytes));
    return block;
  }
  void deallocate(void* block, std::size_t /*bytes*/, Stream /*stream*/) noexcept override {
    std::free(block);
  }
};

/// The allocators that a pool stands in for, and a stream to use them on.
struct BaselineAllocators {
  explicit BaselineAllocators(Device device) {
    if (!device.is_cuda()) {
      allocators = {{"malloc", &host}};
    } else if constexpr (gpu::kBuiltWithCuda) {
      scope = std::make_shared<gpu::DeviceScope>(device.index);
      stream = gpu::make_stream();
      allocators = {{"cudaMalloc", &gpu::direct_allocator(device.index)},
                    {"cudaMallocAsync", &gpu::stream_ordered_allocator(device.index)}};
    }
  }

  void finish() const {
    if constexpr (gpu::kBuiltWithCuda) {
      if (stream) gpu::synchronize(stream.get());
    }
  }

  Malloc host;
  std::shared_ptr<void> scope;
  std::shared_ptr<CUstream_st> stream;
  std::vector<std::pair<std::string, Allocator*>> allocators;
};

}  // namespace

void bench_pool_creation(const BenchPlan& plan, Recorder& recorder) {
  const BaselineAllocators baselines(plan.device);
  // Plain malloc would back none of it.
  Allocator& direct = plan.device.is_cuda() ? *baselines.allocators.front().second : cpu::host_allocator();
  const auto ours = [&] {
    std::optional<Pool> pool;
    return time_of(1, [&] { pool.emplace(PoolOptions{plan.device, plan.pool_bytes}); });
  };
  const auto theirs = [&] {
    void* block = nullptr;
    const Seconds time = time_of(1, [&] { block = direct.allocate(plan.pool_bytes, nullptr); });
    direct.deallocate(block, plan.pool_bytes, nullptr);
    return time;
  };
  BenchPlan briefly = plan;
  briefly.rounds = std::min<std::int64_t>(plan.rounds, 3);
  time_against_baselines("create a pool of " + format_bytes(plan.pool_bytes), 1, ours,
                         {{plan.device.is_cuda() ? "cudaMalloc" : "malloc, touched", theirs}}, briefly,
                         recorder);
}

void bench_allocation(const BenchPlan& plan, Recorder& recorder) {
  const BaselineAllocators baselines(plan.device);
  Stream stream = baselines.stream.get();
  const std::size_t bytes = plan.allocation_bytes;
  const auto count = static_cast<std::size_t>(plan.allocations);
  Pool pool(
      {plan.device,
       checked_bytes({plan.allocations, static_cast<std::int64_t>(round_up(bytes, Allocator::kAlignment))})});

  std::vector<TimedBaseline> all_at_once;
  std::vector<TimedBaseline> one_by_one;
  for (const auto& [name, baseline] : baselines.allocators) {
    all_at_once.push_back({name, [&, &allocator = *baseline] {
                             std::vector<void*> addresses;
                             addresses.reserve(count);
                             const std::shared_ptr<void> free_all(nullptr, [&](void*) {
                               for (void* address : addresses) allocator.deallocate(address, bytes, stream);
                             });
                             return time_of(1, [&] {
                               while (addresses.size() < count)
                                 addresses.push_back(allocator.allocate(bytes, stream));
                               baselines.finish();
                             });
                           }});
    one_by_one.push_back({name, [&, &allocator = *baseline] {
                            const Seconds time = time_of(10 * plan.allocations, [&] {
                              allocator.deallocate(allocator.allocate(bytes, stream), bytes, stream);
                            });
                            baselines.finish();
                            return time;
                          }});
  }
  const auto asynchronously = [&] {
    std::vector<Block> blocks;
    blocks.reserve(count);
    const Seconds time = time_of(1, [&] {
      for (std::size_t i = 0; i < count; ++i)
        pool.allocate_async(
            bytes, [&](Block block, const std::exception_ptr&) { blocks.push_back(std::move(block)); },
            stream);
      baselines.finish();
    });
    // There is room for all, so each callback has run by now.
    if (pool.statistics().blocks != count) throw Error("not every allocation was completed");
    return time;
  };
  time_against_baselines(fmt::format("allocate {} asynchronously", format_bytes(bytes)), plan.allocations,
                         asynchronously, all_at_once, plan, recorder);
  const auto in_turn = [&] {
    return time_of(10 * plan.allocations, [&] { do_not_optimize(pool.allocate(bytes, stream).data()); });
  };
  time_against_baselines(fmt::format("allocate and free {}", format_bytes(bytes)), 10 * plan.allocations,
                         in_turn, one_by_one, plan, recorder);
}

}  // namespace fullwarp::link
