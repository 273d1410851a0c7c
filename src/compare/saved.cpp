#include "compare/saved.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/completeness.hpp"
#include "base/run_records.hpp"
#include "base/text.hpp"
#include "compare/results/records.hpp"
#include "compare/saved_figures.hpp"
#include "compare/warnings.hpp"
#include "fullwarp/core/error.hpp"
#include "measure/timing.hpp"

namespace fullwarp::compare {
namespace {

namespace warning = records::warning;

std::vector<std::string> differences(Context older, Context newer) {
  for (const auto& [name, value] : older) newer.try_emplace(name, "unknown");
  std::vector<std::string> found;
  for (const auto& [name, value] : newer) {
    const std::string& before = older.try_emplace(name, "unknown").first->second;
    if (before != value) found.push_back(fmt::format("{}: {} → {}", name, before, value));
  }
  return found;
}

/// Its namesake, or else the failure of all that it came from. Null if there is neither.
const StoredFigure* counterpart(const StoredFigure& figure, const std::vector<StoredFigure>& others) {
  auto found = std::ranges::find_if(others, [&](const StoredFigure& other) {
    const bool alike = other.unit == figure.unit && other.higher_is_better == figure.higher_is_better;
    return other.name == figure.name && (alike || !other.value);
  });
  if (found == others.end()) {
    found = std::ranges::find_if(others, [&](const StoredFigure& other) {
      return other.is_whole_origin && other.origin == figure.origin;
    });
  }
  return found == others.end() ? nullptr : &*found;
}

records::Verdict saved_verdict(const StoredFigure& a, const StoredFigure& b, measure::Criteria criteria) {
  const StoredFigure& known = b.value ? b : a;
  criteria.higher_is_better = known.higher_is_better;
  records::Verdict verdict{.higher_is_better = known.higher_is_better,
                           .result = name_of(b.value ? measure::Result::better : measure::Result::worse),
                           .margin_percent = 100 * criteria.margin,
                           .warnings = {warning::kNoFigure}};
  if (a.value && b.value) {
    criteria.between_runs = std::max(a.between_runs, b.between_runs);
    verdict = verdict_record(measure::unpaired_ratio(a.estimate, b.estimate), criteria);
    if (a.is_disturbed() || b.is_disturbed()) {
      withhold_result(verdict);
      verdict.warnings.emplace_back(warning::kDisturbed);
    }
  }
  verdict.context_differences = differences(a.context, b.context);
  constexpr double kNotableClockChange = 0.05;
  if (a.sm_clock_mhz && b.sm_clock_mhz &&
      std::abs(*b.sm_clock_mhz / *a.sm_clock_mhz - 1) > kNotableClockChange)
    verdict.context_differences.push_back(
        fmt::format("sm_clock_MHz: {:.0f} → {:.0f}", *a.sm_clock_mhz, *b.sm_clock_mhz));
  verdict.metric = known.name;
  verdict.unit = known.unit;
  verdict.a_median = a.value;
  verdict.b_median = b.value;
  std::set<std::string> stored(a.warnings.begin(), a.warnings.end());
  stored.insert(b.warnings.begin(), b.warnings.end());
  verdict.warnings.insert(verdict.warnings.end(), stored.begin(), stored.end());
  return verdict;
}

/// From both sides, so that neither seems to lack a figure that the other has.
void drop_figures_of_too_few_values(std::vector<StoredFigure>& before, std::vector<StoredFigure>& after) {
  std::set<std::string> names;
  for (const auto* side : {&before, &after}) {
    for (const StoredFigure& figure : *side) {
      if (figure.has_too_few_values) names.insert(figure.name);
    }
  }
  for (auto* side : {&before, &after})
    std::erase_if(*side, [&](const StoredFigure& figure) { return names.contains(figure.name); });
}

std::string example_from(const Run& run, const std::vector<StoredFigure>& figures) {
  return run.source + (figures.empty() ? " has none" : " has ones such as " + quote(figures.front().name));
}

void warn_of_incomplete(std::span<const Run> runs, Warnings& warnings) {
  for (const Run& run : runs) {
    if (why_incomplete(run)) warnings.add(records::Finding::kInterrupted, run.source);
  }
}

void warn_if_not_judged(const records::Verdict& verdict, Warnings& warnings) {
  if (!verdict.a_median || !verdict.b_median) warnings.add(warning::kNoFigure, verdict.metric.value_or(""));
  if (has_warning(verdict.warnings, warning::kDisturbed))
    warnings.add(warning::kDisturbed, verdict.metric.value_or(""));
}

}  // namespace

Conclusion compare_saved(const report::Catalog& catalog, std::span<const Run> older,
                         std::span<const Run> newer, double margin) {
  std::vector<StoredFigure> before = figures_of(catalog, older);
  std::vector<StoredFigure> after = figures_of(catalog, newer);
  drop_figures_of_too_few_values(before, after);
  Warnings warnings;
  warn_of_incomplete(older, warnings);
  warn_of_incomplete(newer, warnings);
  std::vector<std::pair<const StoredFigure*, const StoredFigure*>> pairs;
  std::vector<const StoredFigure*> lost;
  for (const StoredFigure& a : before) {
    const StoredFigure* b = a.value ? counterpart(a, after) : nullptr;
    if (b != nullptr) pairs.emplace_back(&a, b);
    if (a.value && b == nullptr) warnings.add(warning::kUnmatched, lost.emplace_back(&a)->name);
  }
  for (const StoredFigure& b : after) {
    const StoredFigure* a = b.value ? counterpart(b, before) : nullptr;
    if (a != nullptr && !a->value) pairs.emplace_back(a, &b);
    if (b.value && a == nullptr) warnings.add(warning::kUnmatched, b.name);
  }
  if (pairs.empty()) {
    throw InvalidInput(fmt::format("the two runs share no figure: {}, and {}",
                                   example_from(older.front(), before), example_from(newer.front(), after)));
  }

  const measure::Criteria criteria{
      .margin = margin, .verdicts = static_cast<int>(pairs.size()), .looked_repeatedly = false};
  Conclusion conclusion;
  for (const auto& [a, b] : pairs) {
    const records::Verdict& verdict = conclusion.verdicts.emplace_back(saved_verdict(*a, *b, criteria));
    warn_if_not_judged(verdict, warnings);
  }
  for (const StoredFigure* a : lost)
    conclusion.verdicts.push_back(
        unmatched_verdict(a->name, {.margin = margin, .higher_is_better = a->higher_is_better}));
  for (records::Verdict& verdict : conclusion.verdicts) {
    verdict.a = older.front().source;
    verdict.b = newer.front().source;
    verdict.interleaved = false;
    verdict.warnings.emplace_back(warning::kNotInterleaved);
  }
  warnings.add(warning::kNotInterleaved, "");
  conclusion.findings = warnings.findings();
  return conclusion;
}

}  // namespace fullwarp::compare
