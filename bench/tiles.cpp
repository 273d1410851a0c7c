// Times every entry of the tile table that fits each shape of a suite, and marks the one that the planner
// picks. It is how the table's rates are set, and how a new entry earns its place.
//
//     bench_tiles small|grid|decode [mma]
#include <fmt/core.h>

#include <cstdio>
#include <string_view>
#include <vector>

#include "attention/cuda/backends.hpp"
#include "attention/slice.hpp"
#include "attention/sweep/inputs.hpp"
#include "attention/sweep/suites.hpp"
#include "attention/validate.hpp"
#include "device/gpu/device.hpp"
#include "measure/allocators.hpp"
#include "measure/timer.hpp"

namespace fullwarp::attn {
namespace {

void time_tiles(const Case& shape, KernelFamily family, const measure::ActiveDevice& active) {
  const Inputs in = place_inputs(random_inputs(shape, 0), shape, active);
  const OwnedTensor out(shape.dtype, shape.query_shape(), active.device());
  const Problem problem = fold_single_query(
      make_problem(in.q.view(), in.k.view(), in.v.view(), out.view(), {.causal = shape.causal}));
  const DeviceLimits limits = limits_of(gpu::properties(active.device().index));
  measure::CachingAllocator memory(allocator_for(active.device()));

  std::vector<std::size_t> entries;
  std::vector<measure::Workload> workloads;
  for (std::size_t index = 0; index < kTileTable.size(); ++index) {
    if (kTileTable[index].family != family || !suits(kTileTable[index], problem)) continue;
    const auto call = [&, plan = make_plan(problem, index, limits)] {
      launch_flash(problem, plan, active.stream(), memory);
    };
    call();
    entries.push_back(index);
    workloads.push_back(measure::capturable(call, active.device(), active.stream()));
  }

  const auto outcomes =
      measure::time_in_turns(workloads, active.device(), active.stream(), {.max_time = Seconds(0.15)});
  std::string line = fmt::format("{:48}", describe(shape));
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (const auto* failure = std::get_if<Failure>(&outcomes[i])) throw Error(failure->reason);
    const Milliseconds time(std::get<records::Timing>(outcomes[i]).median_ms.value_or(0));
    const TileShape& tile = kTileTable[entries[i]];
    line += fmt::format(" |{}{}x{} {} {:.0f}", entries[i] == choose_tile(problem, family, limits) ? '*' : ' ',
                        tile.rows, tile.keys, format_duration(time), count_flops(shape) / time.count() / 1e9);
  }
  std::puts(line.c_str());
}

}  // namespace
}  // namespace fullwarp::attn

int main(int argc, char** argv) try {
  using namespace fullwarp;
  const bool mma = argc > 2 && std::string_view(argv[2]) == "mma";
  const measure::ActiveDevice active(Device::cuda());
  for (const attn::Case& shape : attn::suite_cases(argc > 1 ? argv[1] : "")) {
    attn::time_tiles(shape, mma ? attn::KernelFamily::mma : attn::KernelFamily::hopper, active);
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 2;
}
