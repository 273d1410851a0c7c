#include "compare/results/results.hpp"

#include "base/secrets.hpp"
#include "measure/records.hpp"

namespace fullwarp::compare {
namespace {

/// A variant's error output may repeat a secret from any of the commands.
void collect_secrets(const Run& run, SecretFilter& filter) {
  const std::vector<records::Variant> variants = run.all<records::Variant>();
  if (!variants.empty())
    remember_secrets(run.records.front().as<records::Environment>().command.value_or(""));
  for (const records::Variant& variant : variants) {
    remember_secrets(variant.command.value_or(""));
    for (const std::string& variable : variant.environment) remember_secrets_in_variable(variable);
  }
  // Samples come in a random order, which must not decide who gets which name.
  for (const records::Variant& variant : variants) filter.add_name(variant.name);
  run.for_each<records::Sample>([&](const records::Sample& sample) { filter.add_name(sample.variant); });
  run.for_each<records::Verdict>([&](const records::Verdict& verdict) {
    filter.add_name(verdict.a.value_or(""));
    filter.add_name(verdict.b.value_or(""));
  });
}

}  // namespace

report::Provider results_provider() {
  return {.kinds = report::kinds_of<records::Sample, records::Variant, records::Verdict>(),
          .sections =
              [](const Run& run, report::Detail detail) {
                return std::vector{variants_section(run, detail), verdicts_section(run, detail)};
              },
          .verdict = comparison_verdict,
          .figures = stored_figures,
          .collect_secrets = collect_secrets};
}

}  // namespace fullwarp::compare
