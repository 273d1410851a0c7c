#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/progress.hpp"
#include "base/run.hpp"
#include "base/units.hpp"
#include "fullwarp/core/device.hpp"

namespace fullwarp::link {

struct BenchPlan {
  Device device;
  /// The words that start `read_until_closed` in another process, given a channel's name after them.
  std::vector<std::string> reader_command;
  std::int64_t rounds = 9;

  std::size_t pool_bytes = kGiB;
  std::int64_t allocations = 100;
  std::size_t allocation_bytes = kMiB;
  std::int64_t packs = 1000;
  std::size_t pack_bytes = 16'000;
  std::int64_t serializations = 100, rows = 1000, columns = 1000;
  std::int64_t messages = 50, batch = 10;
  std::size_t message_bytes = 1000;
  std::vector<std::size_t> handoff_bytes{4'000, 4'000'000, 256'000'000};
};

/// Records a `benchmark` for each. A section that fails becomes a finding, and the rest go on.
void run_bench(const BenchPlan& plan, Recorder& recorder, const Progress& progress);

/// The other end of the benchmark's channels: it releases each message as it comes.
void read_until_closed(const std::string& channel);

}  // namespace fullwarp::link
