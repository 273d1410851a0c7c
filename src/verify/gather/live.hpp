#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/progress.hpp"
#include "core/run.hpp"
#include "verify/machine.hpp"
#include "verify/probes/prober.hpp"
#include "verify/rules/rules.hpp"

namespace fullwarp::verify {

/// This machine, before any probe has run.
struct Inspection {
  Machine machine;
  Prober prober;
  /// The CUDA devices that probes can run on.
  std::vector<int> devices{};
};

/// It starts CUDA only in a child. `program` starts this program again.
[[nodiscard]] Inspection inspect(records::Environment environment, std::vector<std::string> program,
                                 const Progress& progress);

/// Adds each result to the machine and the recorder as it comes. What gave none goes to `gaps`.
void run_probes(std::span<const Request> requests, Inspection& inspection, const Rules& rules,
                Recorder& recorder, const Progress& progress, std::vector<records::Finding>& gaps);

/// CUDA's devices, each with the state of the card that has its bus address.
[[nodiscard]] std::vector<records::Gpu> with_health(std::vector<records::Gpu> devices,
                                                    std::span<const records::Gpu> cards);

}  // namespace fullwarp::verify
