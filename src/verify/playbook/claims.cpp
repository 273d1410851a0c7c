#include "verify/playbook/claims.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "base/failure.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace fullwarp::verify {
namespace {

/// Empty if the input can be used.
std::optional<std::string> what_it_lacks(const PlaybookInput& input) {
  const char* shape = input.kind == PlaybookInput::Kind::text ? "VALUE" : "FILE";
  std::string flag =
      fmt::format("--set {}={}{}", input.name, shape, input.help.empty() ? "" : " (" + input.help + ")");
  if (!input.value) return flag;
  const bool exists =
      input.kind == PlaybookInput::Kind::program
          ? find_program(*input.value).has_value()
          : input.kind == PlaybookInput::Kind::text || ::access(input.value->c_str(), R_OK) == 0;
  return exists ? std::nullopt
                : std::optional(fmt::format("{}, as {} was not found", flag, quote(*input.value)));
}

ExperimentResult try_claim(const Playbook& playbook, const PlaybookClaim& claim,
                           const ExperimentContext& context, const Facts& facts) {
  Variables inputs;
  std::vector<std::string> lacking;
  for (const PlaybookInput& input : playbook.inputs) {
    const auto names_it = [&](const std::string& text) {
      return compare::fill(text, {{input.name, ""}}) != text;
    };
    if (std::ranges::none_of(templates_of(claim), names_it)) continue;
    if (auto lack = what_it_lacks(input)) lacking.push_back(std::move(*lack));
    inputs.emplace_back(input.name, input.value.value_or(""));
  }
  std::vector<std::string> reasons;
  if (const auto missing = unmet(claim.needs, facts, "needed"); !missing.empty())
    reasons.push_back("It needs another machine (" + join(missing, "; ") + ").");
  if (!lacking.empty()) reasons.push_back("It needs " + join(lacking, ", and ") + ".");
  if (!reasons.empty()) return {.recommendation = join(reasons, " ")};

  ExperimentResult outcome;
  if (const auto failure = attempt([&] { outcome = run_claims_experiment(claim, inputs, context); }))
    outcome.recommendation = "It could not be tested: " + failure->reason + ".";
  return outcome;
}

}  // namespace

records::Claim test_claim(const Playbook& playbook, const PlaybookClaim& claim,
                          const ExperimentContext& context) {
  context.progress("claim " + claim.id);
  const Facts facts = facts_for_claims(*context.machine);
  const ExperimentResult outcome = try_claim(playbook, claim, context, facts);
  records::Claim record{.playbook = playbook.name,
                        .id = claim.id,
                        .advice = claim.advice,
                        .result = records::Claim::kNotTestable,
                        .origin = claim.origin,
                        .source = claim.source,
                        .published = claim.published,
                        .ratio = outcome.ratio,
                        .context_differences = unmet(claim.context, facts, "there"),
                        .recommendation = outcome.recommendation};
  if (!outcome.measured.empty()) record.measured = outcome.measured;
  if (!outcome.holds) {
    record.steps = claim.steps;
    if (!record.recommendation) record.recommendation = "Run it on a machine with a GPU.";
    return record;
  }
  record.result = *outcome.holds ? records::Claim::kHolds : records::Claim::kDoesNotHold;
  if (!record.recommendation)
    record.recommendation = *outcome.holds ? claim.if_holds.value_or("Follow it here.")
                                           : claim.if_not.value_or("Do not rely on it here.");
  return record;
}

}  // namespace fullwarp::verify
