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
std::optional<std::string> what_it_lacks(const Input& input) {
  const char* shape = input.kind == Input::Kind::text ? "VALUE" : "FILE";
  std::string flag =
      fmt::format("--set {}={}{}", input.name, shape, input.help.empty() ? "" : " (" + input.help + ")");
  if (!input.value) return flag;
  const bool exists = input.kind == Input::Kind::program
                          ? find_program(*input.value).has_value()
                          : input.kind == Input::Kind::text || ::access(input.value->c_str(), R_OK) == 0;
  return exists ? std::nullopt
                : std::optional(fmt::format("{}, as {} was not found", flag, quote(*input.value)));
}

Outcome try_claim(const Playbook& playbook, const Claim& claim, const Testbed& testbed, const Facts& facts) {
  Variables inputs;
  std::vector<std::string> lacking;
  for (const Input& input : playbook.inputs) {
    const auto names_it = [&](const std::string& text) {
      return compare::fill(text, {{input.name, ""}}) != text;
    };
    if (std::ranges::none_of(templates_of(claim), names_it)) continue;
    if (auto lack = what_it_lacks(input)) lacking.push_back(std::move(*lack));
    inputs.emplace_back(input.name, input.value.value_or(""));
  }
  std::vector<std::string> obstacles;
  if (const auto missing = unmet(claim.needs, facts, "needed"); !missing.empty())
    obstacles.push_back("It needs another machine (" + join(missing, "; ") + ").");
  if (!lacking.empty()) obstacles.push_back("It needs " + join(lacking, ", and ") + ".");
  if (!obstacles.empty()) return {.recommendation = join(obstacles, " ")};

  Outcome outcome;
  if (const auto failure = attempt([&] { outcome = run_claims_experiment(claim, inputs, testbed); }))
    outcome.recommendation = "It could not be tested: " + failure->reason + ".";
  return outcome;
}

}  // namespace

records::Claim test_claim(const Playbook& playbook, const Claim& claim, const Testbed& testbed) {
  testbed.progress("claim " + claim.id);
  const Facts facts = facts_for_claims(*testbed.machine);
  const Outcome outcome = try_claim(playbook, claim, testbed, facts);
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
