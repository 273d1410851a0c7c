#include "verify/checks/clocks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "verify/checks/finding.hpp"
#include "verify/checks/under_load.hpp"

namespace fullwarp::verify {
namespace {

using records::Finding;

constexpr const char* kSlowdown = "hardware-slowdown";

/// One look at a card: before the probes, or during one of them.
struct ClockReading {
  std::optional<std::vector<std::string>> reasons;
  /// Of the highest clock. Empty unless the card was computing.
  records::Number share;

  [[nodiscard]] bool names(const char* reason) const {
    return reasons && std::ranges::count(*reasons, reason) > 0;
  }
};

std::vector<ClockReading> readings_of(const Machine& machine, const records::Gpu& gpu) {
  std::vector<ClockReading> readings;
  const auto add = [&](const auto& reasons, const records::Number& clock, bool computes) {
    records::Number share;
    if (computes && clock && gpu.max_sm_clock_mhz > 0) share = *clock / gpu.max_sm_clock_mhz.value_or(1);
    if (reasons || share) readings.push_back({reasons, share});
  };
  add(gpu.health.throttle_reasons, gpu.health.sm_clock_mhz, was_read_under_load(gpu, machine));
  for (const records::Probe& probe : machine.probes) {
    if (ran_on(probe, gpu, machine))
      add(probe.timing.throttle_reasons, probe.timing.sm_clock_mhz, probe.dtype.has_value());
  }
  return readings;
}

/// A healthy card meets its power cap in a large matrix product, well below its highest clock.
double lowest_healthy_share(const records::Gpu& gpu, const Design& design, bool is_capped) {
  constexpr double kUsualCappedShare = 0.4;
  constexpr double kLowestOfAnyModel = 0.2;
  constexpr double kUncappedOverCapped = 1.75;
  const double capped = design.capped_clock.value_or(gpu.name ? kUsualCappedShare : kLowestOfAnyModel);
  if (!is_capped) return std::min(1.0, kUncappedOverCapped * capped);
  // A lowered power limit has a finding of its own.
  const double normal = gpu.health.default_power_limit_w.value_or(0);
  return normal > 0 ? capped * std::min(1.0, gpu.power_limit_w.value_or(normal) / normal) : capped;
}

/// The flag also shows for a moment while clocks change. A real slowdown lasts, and at least halves the
/// clock.
bool has_real_slowdown(const std::vector<ClockReading>& readings, double healthy_share) {
  constexpr double kAboutHalf = 0.55;
  const auto flagged_below = [&](double share) {
    return std::ranges::count_if(readings, [&](const ClockReading& one) {
      return one.names(kSlowdown) && one.share && *one.share < share;
    });
  };
  const auto flagged =
      std::ranges::count_if(readings, [](const ClockReading& one) { return one.names(kSlowdown); });
  return flagged_below(healthy_share) > 0 || flagged_below(kAboutHalf) > 1 ||
         (flagged > 1 && 2 * flagged > std::ssize(readings));
}

Finding judge_held_clock(const std::string& message, double share, double healthy_share, bool is_hot) {
  const std::string remedy =
      is_hot ? "The card or its memory is too hot: check its fans, the airflow and the dust."
             : "Check the power limit. As root, `nvidia-smi -rgc` and `-rac` undo locked clocks. If it "
               "stays, check the supply and its cables, and power the machine off and on.";
  if (share < healthy_share / 2) return failed(message, remedy);
  return is_hot || share < healthy_share ? warned(message, remedy) : passed(message);
}

Finding check_throttling(const records::Gpu& gpu, const Design& design,
                         const std::vector<ClockReading>& readings) {
  if (readings.empty()) return skipped("The driver does not report throttling.");
  std::set<std::string> reasons;
  records::Number share;
  for (const ClockReading& one : readings) {
    if (one.reasons) reasons.insert(one.reasons->begin(), one.reasons->end());
    if (one.share && (!share || one.share < share)) share = one.share;
  }
  const double healthy_share = lowest_healthy_share(gpu, design, reasons.contains("power-cap"));
  const bool protects_itself = reasons.contains("hardware-thermal") || reasons.contains("power-brake") ||
                               has_real_slowdown(readings, healthy_share);
  // Without a second look or a clock under load, nothing tells a passing flag from a lasting one.
  const bool is_unsure = reasons.contains(kSlowdown) && readings.size() == 1 && !share;
  const bool has_passed = !protects_itself && !is_unsure && reasons.erase(kSlowdown) > 0;

  const std::string listed =
      reasons.empty() ? "nothing" : join(std::vector(reasons.begin(), reasons.end()), ", ");
  const char* no_reason = share.value_or(1) < healthy_share
                              ? "The clock is low, and the driver gives no reason."
                              : "The driver reports no throttling.";
  std::string message = reasons.empty() ? no_reason : "The clock is held down by " + listed + ".";
  if (share)
    message +=
        fmt::format(" While the GPU was busy, its clock was as low as {:.0f}% of the maximum.", 100 * *share);
  if (has_passed) message += " hardware-slowdown showed only in passing, as it does when clocks change.";
  Finding finding = judge_held_clock(message, share.value_or(1), healthy_share, reasons.contains("thermal"));
  if (protects_itself) {
    finding = failed(message,
                     "The card is protecting itself, at half speed or less. Check its cooling, its power "
                     "cables and the supply.");
  } else if (is_unsure) {
    finding = warned(message,
                     "This also shows for a moment when clocks change. Look again under load; if it "
                     "stays, check the card's cooling, its power cables and the supply.");
  }
  return with_values(finding, listed, "nothing, or power-cap");
}

}  // namespace

// A low application clock holds a card down only while it works, so an idle one names no reason.
Finding check_clocks(const Machine& machine, const records::Gpu& gpu, const Design& design) {
  Finding held = check_throttling(gpu, design, readings_of(machine, gpu));
  const records::Number& set = gpu.health.application_clock_mhz;
  const records::Number& normal = gpu.health.default_application_clock_mhz;
  if (held.remedy || !set || !normal || *set >= *normal) return held;
  return with_values(
      warned(fmt::format("The application clock is {:.0f} MHz; the default is {:.0f} MHz.", *set, *normal),
             "Unless that is meant, run `nvidia-smi -rac` as root."),
      *set, *normal, "MHz");
}

}  // namespace fullwarp::verify
