#include "report/timing_notes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "base/text.hpp"
#include "report/cells.hpp"

namespace fullwarp::report {
namespace {

namespace warning = records::warning;

struct WarningWords {
  std::string_view name, cell, cause, remedy;
};

/// Each cause follows "1 figure" or "6 figures".
constexpr auto kWarningWords = std::to_array<WarningWords>({
    {warning::kShared, "other programs ran", "may be too slow, since other programs were using the device",
     "Stop them, and measure again"},
    {warning::kThrottled, "clock slowed", "may be too slow, since the GPU ran under 75% of its normal clock",
     "Check cooling and the power limit"},
    {warning::kImprecise, "noisy", "may be off by more than 2%, since the times were noisy",
     "Measure on an idle machine"},
    {warning::kUnsettled, "still changing", "had not stopped changing when the time ran out",
     "Let the machine warm up or cool down"},
    {warning::kLaunchIncluded, "includes launches",
     "had to include the time to launch kernels, since the work waits for the GPU inside a call", ""},
    {warning::kTimedAlone, "timed separately",
     "had to be timed separately from the others, for lack of memory", ""},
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

Table context_table(const std::vector<LabelledTiming>& timings) {
  Table table{.caption = "How each figure was measured",
              .columns = {{"figure", kLeft},
                          {"timer", kLeft},
                          {"warm-up calls"},
                          {"samples × calls"},
                          {"samples dropped"},
                          {"fastest"},
                          {"slowest"},
                          {"GPU clock, MHz"},
                          {"memory clock, MHz"},
                          {"power, W"},
                          {"°C"},
                          {"clock held down by", kLeft},
                          {"other processes"},
                          {"other CPU use"}}};
  for (const auto& [label, timing] : timings) {
    const records::Timing& t = *timing;
    table.rows.push_back({label, t.timer.value_or(""), count_cell(t.warmup),
                          t.intervals ? count_cell(t.intervals) + " × " + count_cell(t.repeats) : "",
                          count_cell(t.dropped_intervals), time_cell(t.min_ms), time_cell(t.max_ms),
                          figure_cell(t.sm_clock_mhz), figure_cell(t.memory_clock_mhz),
                          figure_cell(t.power_w), figure_cell(t.temperature_c),
                          t.throttle_reasons ? clock_limits_cell(*t.throttle_reasons) : "",
                          count_cell(t.other_processes), percent_cell(t.other_cpu_percent, 100)});
  }
  return table;
}

std::string context_line(const std::vector<LabelledTiming>& timings) {
  std::set<std::string> caches;
  std::set<std::string> reasons;
  for (const auto& [label, timing] : timings) {
    if (timing->cache) caches.insert(*timing->cache);
    if (const auto& listed = timing->throttle_reasons) reasons.insert(listed->begin(), listed->end());
  }
  std::vector<std::string> parts;
  if (!caches.empty())
    parts.push_back(fmt::format("with a {} cache", join(std::vector(caches.begin(), caches.end()), " or ")));
  if (const auto clocks = span_of(timings, &records::Timing::sm_clock_mhz); !clocks.empty())
    parts.push_back("at " + clocks + " MHz");
  if (const auto power = span_of(timings, &records::Timing::power_w); !power.empty())
    parts.push_back("drawing " + power + " W");
  if (parts.empty()) return "";
  const std::string limits = clock_limits_cell({reasons.begin(), reasons.end()});
  return fmt::format("Measured {}.{}", join(parts, ", "),
                     limits.empty() ? "" : " The clock was held down by " + limits + ".");
}

}  // namespace

std::string uncertainty_cell(const records::Timing& timing) {
  if (!timing.median_ms || !timing.median_low_ms || !timing.median_high_ms || *timing.median_ms <= 0)
    return "";
  return fmt::format("±{:.1f}%", 50 * (*timing.median_high_ms - *timing.median_low_ms) / *timing.median_ms);
}

std::string warnings_cell(std::vector<std::string> warnings) {
  for (const WarningWords& words : kWarningWords) std::ranges::replace(warnings, words.name, words.cell);
  return join(warnings, ", ");
}

std::vector<std::string> warning_notes(const std::vector<LabelledTiming>& timings, Detail detail,
                                       std::string_view time_flag) {
  std::map<std::string, std::vector<std::string>> labels_by_warning;
  for (const auto& [label, timing] : timings) {
    for (const std::string& name : timing->warnings) labels_by_warning[name].push_back(label);
  }
  std::vector<std::string> notes;
  for (const auto& [name, labels] : labels_by_warning) {
    constexpr std::size_t kMostNamed = 2;
    std::string note = counted(labels.size(), "figure");
    if (detail != Detail::summary && labels.size() <= kMostNamed) note += " (" + join(labels, "; ") + ")";
    const auto* words = std::ranges::find(kWarningWords, name, &WarningWords::name);
    note += " " + (words == kWarningWords.end() ? "had the warning " + name : std::string(words->cause));
    if (detail != Detail::summary && words != kWarningWords.end() && !words->remedy.empty())
      note += fmt::format(". {}", words->remedy);
    if (!time_flag.empty() && (name == warning::kUnsettled || name == warning::kImprecise))
      note += fmt::format(", or allow more time ({})", time_flag);
    notes.push_back(note + ".");
  }
  return notes;
}

void add_timing_notes(const std::vector<LabelledTiming>& timings, Detail detail, Section& section,
                      std::string_view time_flag) {
  if (std::string line = context_line(timings); !line.empty()) section.notes.push_back(std::move(line));
  if (detail == Detail::everything) section.add_table(context_table(timings));
  if (detail != Detail::summary)
    std::ranges::move(warning_notes(timings, detail, time_flag), std::back_inserter(section.notes));
}

}  // namespace fullwarp::report
