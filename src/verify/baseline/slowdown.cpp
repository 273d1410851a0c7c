#include "verify/baseline/slowdown.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "base/units.hpp"
#include "measure/statistics.hpp"
#include "measure/stored_figure.hpp"
#include "verify/baseline/baseline.hpp"
#include "verify/checks/finding.hpp"
#include "verify/probes/request.hpp"

namespace fullwarp::verify {
namespace {

using Points = std::span<const records::ProbeHistory::Point>;

constexpr const char* kBaselinePrefix = "baseline-";

bool is_a_time(const records::ProbeHistory& history) {
  return history.name == records::Probe::kLaunchLatency;
}

/// Their logarithms, turned so that more is faster.
std::vector<double> speeds_of(const records::ProbeHistory& history, Points points) {
  std::vector<double> speeds;
  for (const auto& point : points)
    speeds.push_back((is_a_time(history) ? -1 : 1) * std::log(std::max(point.value, 1e-300)));
  return speeds;
}

/// The level of the first points, or of the latest if the machine has got faster.
double usual_speed(std::span<const double> past, double allowed) {
  constexpr std::size_t kLatest = 30;
  // A loss in the first week must not become the usual speed.
  const double start = std::ranges::min(past.first(std::min<std::size_t>(past.size(), 2)));
  std::vector<double> first;
  std::ranges::copy_if(past.first(std::min<std::size_t>(past.size(), kFirstPoints)),
                       std::back_inserter(first), [&](double speed) { return start - speed <= allowed; });
  return std::max(measure::median(first), measure::median(past.last(std::min(past.size(), kLatest))));
}

/// The loss, as a logarithm, that each of `count` new points must pass.
double allowed_loss(const records::ProbeHistory& history, std::span<const double> past, std::size_t count) {
  // The host sets these, and its speed changes from day to day.
  if (is_a_time(history) || history.name.ends_with("pageable") || history.name.ends_with("pinned"))
    return std::log(measure::between_runs::kHost);
  const double least = history.name == records::Probe::kMemoryBandwidth ? 0.04 : 0.06;
  constexpr std::size_t kFewestForNoise = 4;
  if (past.size() < kFewestForNoise) return least + 0.02;
  // From the steps between neighbours, so that neither an outlier nor a change of level counts as noise.
  std::vector<double> steps;
  for (std::size_t i = 1; i < past.size(); ++i) steps.push_back(std::abs(past[i] - past[i - 1]));
  constexpr double kDeviationsInMedianStep = 0.954;
  const double noise = measure::median(steps) / kDeviationsInMedianStep;
  constexpr double kDeviations = 4.5;
  return std::max(least,
                  kDeviations * noise *
                      std::sqrt(1 / static_cast<double>(count) + 1.5 / static_cast<double>(past.size())));
}

/// One bad point may be chance. So a loss must show in each of `latest`, which are one or two.
records::Finding judge_points(const records::ProbeHistory& history, Points past, Points latest) {
  const std::vector<double> before = speeds_of(history, past);
  const std::vector<double> now = speeds_of(history, latest);
  const double allowed = allowed_loss(history, before, now.size());
  const double usual = usual_speed(before, allowed);
  const bool is_slower = usual - std::ranges::max(now) > allowed;
  const double expected = std::exp(is_a_time(history) ? -usual : usual);
  const std::string unit = history.unit.value_or("");
  const std::string figures = fmt::format("{} {}, against {} {} before", format_figure(latest.back().value),
                                          unit, format_figure(expected), unit);
  // The driver of the last point that was as fast as usual.
  std::size_t good = before.size() - 1;
  while (good > 0 && usual - before[good] > allowed / 2) --good;
  const records::Finding finding =
      is_slower ? failed(fmt::format("{}: {:.0f}% slower.{}", figures, -100 * std::expm1(now.back() - usual),
                                     driver_as_cause(past[good].driver, latest.back().driver)),
                         "Look at the other findings, the cooling, and what was installed since.")
                : passed(figures + ".");
  return with_values(finding, latest.back().value, expected, history.unit);
}

}  // namespace

std::string driver_as_cause(const records::Text& before, const records::Text& now) {
  if (!before || !now || before == now) return "";
  return fmt::format(" The driver has changed from {} to {}, which is a likely cause.", *before, *now);
}

bool is_comparable(const records::Probe& probe) {
  return is_judged_probe(probe.name) && probe.name != records::Probe::kMemoryPattern && probe.value > 0 &&
         probe.data_ok != false && !measure::has_warning(probe.timing.warnings, records::warning::kShared) &&
         probe.devices != std::vector<std::string>{"cpu"};
}

bool is_history_of(const records::ProbeHistory& history, const records::Probe& probe,
                   const std::vector<std::string>& devices) {
  return history.name == probe.name && history.dtype == probe.dtype && history.devices == devices &&
         history.unit == probe.unit;
}

records::Finding judge_history(const records::ProbeHistory& history, std::vector<std::string> devices) {
  const Points points = history.points;
  records::Finding finding = points.size() < 3
                                 ? skipped("It takes three results to tell a change from chance.")
                                 : judge_points(history, points.first(points.size() - 2), points.last(2));
  return named(kBaselinePrefix + finding_id(history.name, history.dtype), std::move(finding),
               std::move(devices));
}

Findings compare_probes(const Machine& machine, const Baseline& baseline) {
  Findings findings;
  for (const records::Probe& probe : machine.probes) {
    const std::vector<std::string> devices = baseline.devices_of(probe, machine);
    const auto history = std::ranges::find_if(baseline.probes, [&](const records::ProbeHistory& one) {
      return is_history_of(one, probe, devices);
    });
    if (history == baseline.probes.end() || history->points.empty() || probe.data_ok == false) continue;
    const records::ProbeHistory::Point point{std::nullopt, probe.value.value_or(0),
                                             machine.environment.driver};
    findings.push_back(named(kBaselinePrefix + finding_id(probe.name, probe.dtype),
                             is_comparable(probe)
                                 ? judge_points(*history, history->points, {&point, 1})
                                 : skipped("Other programs ran beside the probe, or it gave no figure."),
                             probe.devices));
  }
  if (findings.empty())
    findings.push_back(named(
        "baseline-probes",
        skipped("No speed is compared: the baseline and this run have no undisturbed probe in common.")));
  return findings;
}

}  // namespace fullwarp::verify
