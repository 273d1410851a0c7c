#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/run_records.hpp"
#include "verify/checks/checks.hpp"
#include "verify/playbook/playbook.hpp"
#include "verify/results/records.hpp"

namespace fullwarp::verify {

/// Where a playbook is tried.
struct ExperimentContext {
  const Machine* machine;
  const Findings* findings;
  /// Runs a probe that the machine lacks. Throws an `Error` if it gives no result. Empty for a stored
  /// machine, on which nothing can be run.
  std::function<records::Probe(const ProbeRequest&)> run_probe{};
  /// For the commands.
  Variables environment{};
  Progress progress = [](std::string_view) {};
  /// Gets an error for a claim's command that fails.
  std::function<void(const records::Finding&)> on_failed_command = [](const records::Finding&) {};

  [[nodiscard]] bool is_stored() const { return !run_probe; }
};

struct ExperimentResult {
  /// Empty if the experiment did not settle it.
  std::optional<bool> holds;
  std::string measured;
  records::Number ratio{};
  /// In place of the claim's own.
  records::Text recommendation{};
};

/// `inputs` has every input that the experiment uses. Throws an `Error` if it cannot be made here.
[[nodiscard]] ExperimentResult run_claims_experiment(const PlaybookClaim& claim, const Variables& inputs,
                                                     const ExperimentContext& context);

/// The texts in which an experiment can name inputs.
[[nodiscard]] std::vector<std::string> templates_of(const PlaybookClaim& claim);

/// Claims are set against the machine and its first GPU.
[[nodiscard]] Facts facts_for_claims(const Machine& machine);

/// "gpu: V100 there, NVIDIA H100 here", for each condition that the facts do not meet.
[[nodiscard]] std::vector<std::string> unmet(const Conditions& conditions, const Facts& facts,
                                             std::string_view wanted_as);

}  // namespace fullwarp::verify
