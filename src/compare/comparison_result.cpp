#include "compare/comparison_result.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "compare/drift.hpp"
#include "compare/experiment.hpp"
#include "compare/warnings.hpp"

namespace fullwarp::compare {
namespace {

namespace warning = records::warning;
using records::Usage;

/// Peaks are the highest of any run; the rest are medians.
Usage overall_usage(const VariantData& side) {
  const auto known = [&](records::Number Usage::* field) {
    std::vector<double> values;
    for (const Usage& usage : side.usage) {
      if (const records::Number& value = usage.*field) values.push_back(*value);
    }
    return values;
  };
  Usage overall{.other_processes = side.other_processes};
  for (const auto field : {&Usage::peak_host_mib, &Usage::peak_gpu_mib}) {
    if (const auto values = known(field); !values.empty()) overall.*field = std::ranges::max(values);
  }
  for (const auto field :
       {&Usage::wall_ms, &Usage::energy_j, &Usage::sm_clock_mhz, &Usage::power_w, &Usage::temperature_c}) {
    if (const auto values = known(field); !values.empty()) overall.*field = measure::median(values);
  }
  std::set<std::string> reasons;
  for (const Usage& usage : side.usage) {
    if (!usage.throttle_reasons) continue;
    reasons.insert(usage.throttle_reasons->begin(), usage.throttle_reasons->end());
    overall.throttle_reasons.emplace(reasons.begin(), reasons.end());
  }
  return overall;
}

std::vector<records::Variant> variant_records(const VariantData& side, bool higher_is_better) {
  records::Variant common{
      .name = side.variant.name, .command = side.variant.command, .status = records::status::kOk};
  for (const auto& [name, value] : side.variant.environment)
    common.environment.push_back(fmt::format("{}={}", name, value));
  if (side.fault) {
    common.status = records::status::kError;
    common.reason = side.fault->reason;
    common.stderr_tail = side.fault->error_tail;
    return {common};
  }
  if (side.usage.empty()) {
    common.status = records::status::kSkip;
    common.reason = "was not measured";
    return {common};
  }
  common.higher_is_better = higher_is_better;
  common.usage = overall_usage(side);
  std::vector<records::Variant> described;
  for (const MetricSeries& series : side.series) {
    records::Variant& record = described.emplace_back(common);
    record.metric = series.first_figure.metric;
    if (!series.first_figure.unit.empty()) record.unit = series.first_figure.unit;
    record.warmup_runs = std::ssize(series.warm_up);
    record.runs = std::ssize(series.values);
    record.median = measure::median(series.values);
    record.min = std::ranges::min(series.values);
    record.max = std::ranges::max(series.values);
    if (const auto interval = measure::median_interval(series.values)) {
      record.median_low = interval->low;
      record.median_high = interval->high;
    }
  }
  return described;
}

/// Whether the ratio of the plain means lies outside the verdict's interval by more than the margin.
bool means_disagree(std::span<const double> a, std::span<const double> b, const records::Verdict& verdict) {
  const double ratio = measure::mean_of(b) / measure::mean_of(a);
  // A mean always strays a little from a trimmed one, however tight the margin is set.
  constexpr double kLeastSlackPercent = 2;
  const double slack = 1 + std::max(kLeastSlackPercent, verdict.margin_percent.value_or(0)) / 100;
  return verdict.ratio_low && verdict.ratio_high &&
         (ratio * slack < *verdict.ratio_low || ratio / slack > *verdict.ratio_high);
}

/// A variable that only the setup names counts as part of the setup.
bool only_setups_differ(const Variant& a, const Variant& b) {
  if (a.command != b.command || a.prepare != b.prepare) return false;
  bool differ = a.setup != b.setup;
  for (const auto& variable : b.environment) {
    if (std::ranges::find(a.environment, variable) != a.environment.end()) continue;
    const auto is_named_in = [&](const std::string& text) {
      return text.find("$" + variable.first) != std::string::npos ||
             text.find("${" + variable.first) != std::string::npos;
    };
    if (!is_named_in(b.setup) || is_named_in(b.command) || is_named_in(b.prepare)) return false;
    differ = true;
  }
  return differ;
}

bool usually_leaves_jobs(const VariantData& side) { return 2 * side.runs_that_left_jobs > side.usage.size(); }

/// Work that one side alone left in the background was ended untimed, so that side can only lose.
void withhold_if_work_was_untimed(const VariantData& a, const VariantData& b, records::Verdict& verdict) {
  if (verdict.metric != records::kWallTime || usually_leaves_jobs(a) == usually_leaves_jobs(b)) return;
  if (verdict.result == name_of(usually_leaves_jobs(b) ? measure::Result::worse : measure::Result::better))
    return;
  withhold_result(verdict);
}

class VerdictBuilder {
 public:
  explicit VerdictBuilder(const ExperimentData& data)
      : baseline_(&data.sides.front()), criteria_(data.criteria) {}

  void add_verdicts(const VariantData& side, std::vector<records::Verdict>& verdicts) {
    if (side.fault || baseline_->fault || side.usage.empty() || baseline_->usage.empty()) return;
    for (const MetricSeries& b : side.series) {
      if (baseline_->find(b.first_figure.metric) == nullptr)
        warnings.add(warning::kUnmatched, b.first_figure.metric);
    }
    for (const MetricSeries& a : baseline_->series) {
      if (const MetricSeries* b = side.find(a.first_figure.metric)) {
        verdicts.push_back(verdict_on(a, side, *b));
      } else {
        warnings.add(warning::kUnmatched, a.first_figure.metric);
        records::Verdict& verdict =
            verdicts.emplace_back(unmatched_verdict(a.first_figure.metric, criteria_));
        verdict.a = baseline_->variant.name;
        verdict.b = side.variant.name;
      }
    }
  }

  Warnings warnings;

 private:
  records::Verdict verdict_on(const MetricSeries& a, const VariantData& side, const MetricSeries& b) {
    // The baseline runs on after a variant's verdict is firm: only the blocks that they shared count.
    const std::size_t blocks = std::min(a.values.size(), b.values.size());
    const auto a_values = std::span(a.values).first(blocks);
    const auto b_values = std::span(b.values).first(blocks);
    records::Verdict verdict = verdict_record(measure::paired_ratio(a_values, b_values), criteria_);
    verdict.a = baseline_->variant.name;
    verdict.b = side.variant.name;
    verdict.metric = a.first_figure.metric;
    if (!a.first_figure.unit.empty()) verdict.unit = a.first_figure.unit;
    verdict.a_median = measure::median(a_values);
    verdict.b_median = measure::median(b_values);
    verdict.runs = std::ssize(a_values);
    verdict.interleaved = true;

    warn_of(*baseline_, a, blocks, verdict);
    warn_of(side, b, blocks, verdict);
    warn_if(means_disagree(a_values, b_values, verdict), warning::kOutliers, side, verdict);
    warn_if(!a.first_figure.settings.empty() && a.first_figure.settings == b.first_figure.settings,
            warning::kSameSettings, side, verdict);
    warn_if(only_setups_differ(baseline_->variant, side.variant), warning::kSameCommand, side, verdict);
    withhold_if_work_was_untimed(*baseline_, side, verdict);
    // Both sides may have run on what the last setup left, and would then agree whatever the setups do.
    if (has_warning(verdict.warnings, warning::kSameCommand) &&
        verdict.result == name_of(measure::Result::same))
      withhold_result(verdict);
    return verdict;
  }

  void warn_of(const VariantData& side, const MetricSeries& series, std::size_t blocks,
               records::Verdict& verdict) {
    const Figure& figure = series.first_figure;
    const auto values = std::span(series.values).first(blocks);
    // Starting a process takes about a millisecond.
    constexpr Milliseconds kShortestRun{5};
    const bool too_short =
        figure.metric == records::kWallTime && Milliseconds(measure::median(values)) < kShortestRun;
    warn_if(side.still_warming || continues_trend(series.warm_up, values), warning::kUnsettled, side,
            verdict);
    warn_if(changes_level(values), warning::kDrifting, side, verdict);
    warn_if(side.throttled, warning::kThrottled, side, verdict);
    warn_if(side.other_processes > 0, warning::kShared, side, verdict);
    warn_if(too_short, warning::kTooShort, side, verdict);
    warn_if(side.runs_that_left_jobs > 0, warning::kBackgroundJobs, side, verdict);
    warn_if(
        figure.metric == records::kWallTime && side.variant.command.find("llama-bench") != std::string::npos,
        warning::kWholeProcess, side, verdict);
    warn_if(figure.one_of_several, warning::kSeveralValues, side, verdict);
  }

  void warn_if(bool applies, const char* id, const VariantData& side, records::Verdict& verdict) {
    if (!applies) return;
    warnings.add(id, side.variant.name);
    if (std::ranges::find(verdict.warnings, id) == verdict.warnings.end()) verdict.warnings.emplace_back(id);
  }

  const VariantData* baseline_;
  measure::Criteria criteria_;
};

}  // namespace

records::Verdict verdict_record(const measure::LogEstimate& ratio, const measure::Criteria& criteria) {
  const measure::Verdict verdict = measure::judge(ratio, criteria);
  records::Verdict record{.higher_is_better = criteria.higher_is_better,
                          .result = name_of(verdict.result),
                          .ratio = verdict.ratio,
                          .margin_percent = 100 * criteria.margin};
  if (verdict.interval) {
    record.ratio_low = verdict.interval->low;
    record.ratio_high = verdict.interval->high;
  }
  return record;
}

void withhold_result(records::Verdict& verdict) {
  verdict.result = name_of(measure::Result::inconclusive);
  verdict.ratio_low.reset();
  verdict.ratio_high.reset();
}

records::Verdict unmatched_verdict(const std::string& metric, const measure::Criteria& criteria) {
  return {.metric = metric,
          .higher_is_better = criteria.higher_is_better,
          .result = name_of(measure::Result::inconclusive),
          .margin_percent = 100 * criteria.margin,
          .warnings = {warning::kUnmatched}};
}

ComparisonResult evaluate(const ExperimentData& data) {
  ComparisonResult outcome;
  VerdictBuilder builder(data);
  for (const VariantData& side : data.sides) {
    std::ranges::move(variant_records(side, data.criteria.higher_is_better),
                      std::back_inserter(outcome.variants));
    if (&side != &data.sides.front()) builder.add_verdicts(side, outcome.verdicts);
    if (const std::optional<ExecutionError>& fault = side.cleanup_fault) {
      const std::string tail = fault->error_tail.empty() ? "" : ": " + fault->error_tail;
      outcome.findings.push_back(
          {.id = "cleanup",
           .status = records::status::kError,
           .message = fmt::format("{} {}{}", quote(side.variant.name), fault->reason, tail)});
    }
  }
  std::ranges::move(builder.warnings.findings(), std::back_inserter(outcome.findings));
  return outcome;
}

}  // namespace fullwarp::compare
