#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "attention/sweep/backend.hpp"
#include "base/progress.hpp"
#include "base/run.hpp"
#include "measure/protocol.hpp"
#include "measure/records.hpp"

namespace fullwarp::attn {

struct Sweep {
  std::vector<Case> cases;
  Backends backends;
  measure::Protocol protocol{};
  std::uint64_t seed = 1234;
  /// The user's tensors, for the one case; null draws them from the seed.
  const Inputs* inputs = nullptr;
  /// Whether to set each of our fused back ends beside the fastest of the others.
  bool rank = false;
};

/// For each case: a memory pass, the timing in turns, and the output checks. A back end or a case that
/// fails becomes a record, and the sweep goes on.
void run_sweep(const Sweep& sweep, const measure::Workbench& bench, Recorder& recorder,
               const Progress& progress);

[[nodiscard]] records::AttentionSettings settings_of(const Sweep& sweep);

}  // namespace fullwarp::attn
