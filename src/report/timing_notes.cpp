#include "report/timing_notes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "base/names.hpp"
#include "base/text.hpp"
#include "report/cells.hpp"

namespace fullwarp::report {
namespace {

namespace warning = records::warning;

constexpr auto kExplanations = std::to_array<Named<std::string_view>>({
    {warning::kUnsettled, "the time was still drifting. Let the machine settle"},
    {warning::kImprecise, "the median is uncertain by more than 2%. Quieten the machine"},
    {warning::kThrottled,
     "it includes samples under 75% of the normal clock. Check cooling and the power limit"},
    {warning::kShared, "other processes were using the device. Stop them for a clean figure"},
    {warning::kLaunchIncluded,
     "the work waits for the device inside a call, so its time includes the launches"},
    {warning::kTimedAlone, "it did not fit in memory beside the others, so it was not timed in turns"},
});

std::string span_of(const std::vector<LabelledTiming>& timings, records::Number records::Timing::* field) {
  std::set<long long> values;
  for (const auto& [label, timing] : timings) {
    if (const records::Number& value = timing->*field) values.insert(std::llround(*value));
  }
  if (values.empty()) return "";
  return values.size() == 1 ? std::to_string(*values.begin())
                            : fmt::format("{}–{}", *values.begin(), *values.rbegin());
}

std::string context_line(const std::vector<LabelledTiming>& timings) {
  std::set<std::string> caches;
  std::set<std::string> reasons;
  for (const auto& [label, timing] : timings) {
    if (timing->cache) caches.insert(*timing->cache);
    if (const auto& listed = timing->throttle_reasons) reasons.insert(listed->begin(), listed->end());
  }
  std::vector<std::string> parts;
  if (!caches.empty()) parts.push_back(fmt::format("{} cache", fmt::join(caches, " and ")));
  if (const auto clocks = span_of(timings, &records::Timing::sm_clock_mhz); !clocks.empty())
    parts.push_back(clocks + " MHz");
  if (const auto power = span_of(timings, &records::Timing::power_w); !power.empty())
    parts.push_back(power + " W");
  if (!reasons.empty()) parts.push_back(fmt::format("clock held by {}", fmt::join(reasons, ", ")));
  return parts.empty() ? "" : "Context: " + join(parts, "; ") + ".";
}

}  // namespace

std::string uncertainty_cell(const records::Timing& timing) {
  if (!timing.median_ms || !timing.median_low_ms || !timing.median_high_ms || *timing.median_ms <= 0)
    return "";
  return fmt::format("±{:.1f}%", 50 * (*timing.median_high_ms - *timing.median_low_ms) / *timing.median_ms);
}

std::vector<std::string> timing_notes(const std::vector<LabelledTiming>& timings, Detail detail,
                                      std::string_view time_flag) {
  std::vector<std::string> notes;
  if (std::string line = context_line(timings); !line.empty()) notes.push_back(std::move(line));

  std::map<std::string, std::vector<std::string>> labels_by_warning;
  for (const auto& [label, timing] : timings) {
    for (const std::string& name : timing->warnings) labels_by_warning[name].push_back(label);
  }
  if (detail == Detail::summary && !labels_by_warning.empty()) {
    std::vector<std::string> counts;
    counts.reserve(labels_by_warning.size());
    for (const auto& [name, labels] : labels_by_warning)
      counts.push_back(fmt::format("{} {}", labels.size(), name));
    notes.push_back(fmt::format("Warnings: {}.", join(counts, ", ")));
    return {join(notes, " ")};
  }
  for (const auto& [name, labels] : labels_by_warning) {
    constexpr std::size_t kMostNamed = 2;
    const auto* known = std::ranges::find(kExplanations, name, &Named<std::string_view>::name);
    std::string explanation = known == kExplanations.end() ? "" : ": " + std::string(known->value);
    if (!time_flag.empty() && (name == warning::kUnsettled || name == warning::kImprecise))
      explanation += fmt::format(", or allow more time ({})", time_flag);
    notes.push_back(fmt::format(
        "Warning, {} ({}){}.", name,
        labels.size() <= kMostNamed ? join(labels, "; ") : fmt::format("{} figures", labels.size()),
        explanation));
  }
  return notes;
}

Table context_table(const std::vector<LabelledTiming>& timings) {
  Table table{.caption = "How each figure was taken",
              .columns = {{"figure", kLeft},
                          {"timer", kLeft},
                          {"warm-up calls"},
                          {"intervals × calls"},
                          {"dropped"},
                          {"min"},
                          {"max"},
                          {"SM MHz"},
                          {"memory MHz"},
                          {"W"},
                          {"°C"},
                          {"clock held by", kLeft},
                          {"other processes"},
                          {"other CPU use"}}};
  for (const auto& [label, timing] : timings) {
    const records::Timing& t = *timing;
    table.rows.push_back({label, t.timer.value_or(""), count_cell(t.warmup),
                          t.intervals ? count_cell(t.intervals) + " × " + count_cell(t.repeats) : "",
                          count_cell(t.dropped_intervals), time_cell(t.min_ms), time_cell(t.max_ms),
                          figure_cell(t.sm_clock_mhz), figure_cell(t.memory_clock_mhz),
                          figure_cell(t.power_w), figure_cell(t.temperature_c),
                          t.throttle_reasons ? join(*t.throttle_reasons, ", ") : "",
                          count_cell(t.other_processes), percent_cell(t.other_cpu_percent, 100)});
  }
  table.drop_empty_columns();
  return table;
}

}  // namespace fullwarp::report
