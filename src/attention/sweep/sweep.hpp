#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "attention/sweep/backend.hpp"
#include "attention/sweep/suites.hpp"
#include "base/progress.hpp"
#include "base/record.hpp"
#include "measure/protocol.hpp"
#include "measure/records.hpp"

namespace fullwarp::attn {

struct SweepOptions {
  Device device;
  /// For the CPU; 0 takes every usable core.
  int threads = 0;
  measure::Protocol protocol{};
  std::uint64_t seed = kDefaultSeed;
  /// Whether to compare each of our fused back ends with the fastest of the others.
  bool rank = false;
  /// Whether the worker adds the versions of FlashAttention that are installed.
  bool add_installed_peers = false;
};

/// Plain data, so that another process can run it.
struct Sweep {
  SweepOptions options;
  std::vector<Case> cases{};
  std::vector<std::string> backends{};
  /// The user's tensors, for the one case. Without them, they are drawn from the seed.
  std::optional<Inputs> inputs{};
};

using OnRecord = std::function<void(const Record&)>;

/// For each case: a memory pass, the timing in turns, and the output checks. A back end or a case that
/// fails becomes a record, and the sweep goes on. `peers` must have the back ends that are not ours.
void run_sweep(const Sweep& sweep, const Backends& peers, const OnRecord& on_record,
               const Progress& progress);

}  // namespace fullwarp::attn
