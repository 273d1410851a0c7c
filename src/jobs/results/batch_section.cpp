#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/text.hpp"
#include "jobs/results/records.hpp"
#include "jobs/results/results.hpp"
#include "report/cells.hpp"

namespace fullwarp::jobs {

using namespace report;

namespace {

constexpr std::size_t kMostRowsOnScreen = 50;
constexpr std::size_t kMostBars = 300;

std::string place_cell(const records::Placement& placement) {
  std::string text = placement.device.value_or("");
  if (placement.node) text = *placement.node + " " + text;
  if (placement.partition) text += fmt::format(", partition {}", *placement.partition);
  return text;
}

std::string limits_cell(const records::Placement& placement) {
  std::string cap = placement.sm_percent ? fmt::format("{}% of SMs", *placement.sm_percent) : "";
  if (placement.low_priority != true && placement.latency != true) return cap;
  return cap + (cap.empty() ? "" : ", ") + (placement.latency == true ? "latency" : "low priority");
}

std::string policy_cell(const records::Batch& batch) {
  return batch.steered == true && batch.policy != "kernel" ? batch.policy + ", as kernel" : batch.policy;
}

std::string clock_cell(const records::Number& seconds) {
  return seconds ? fmt::format("{:.2f} s", *seconds) : "";
}

std::string ratio_cell(const records::Number& above, const records::Number& below) {
  return above && below && *below > 0 ? fmt::format("{:.2f}×", *above / *below) : "";
}

template <class Record>
void add_gantt(const std::vector<Record>& jobs, const records::Text& run, Section& section) {
  std::vector<const records::Placement*> shown;
  for (const Record& job : jobs) {
    if (job.placement.run == run && job.placement.start_s && job.placement.end_s)
      shown.push_back(&job.placement);
  }
  if (shown.empty()) return;
  std::ranges::stable_sort(shown, {}, &records::Placement::start_s);
  Chart chart{.title = run ? "When each job runs, as " + *run : "When each job runs", .unit = "s"};
  if (shown.size() > kMostBars) chart.title += fmt::format(": the first {} of {}", kMostBars, shown.size());
  shown.resize(std::min(shown.size(), kMostBars));
  for (const records::Placement* job : shown) {
    const std::string place = place_cell(*job);
    auto series = std::ranges::find(chart.series, place, &Series::name);
    if (series == chart.series.end())
      series = chart.series.insert(series, {place, std::vector<records::Number>(shown.size())});
    series->values[chart.labels.size()] = job->end_s;
    chart.labels.push_back(job->name);
    chart.starts.push_back(job->start_s.value_or(0));
  }
  section.charts.push_back(std::move(chart));
}

void add_table(Table table, Detail detail, Section& section) {
  if (detail != Detail::everything && table.rows.size() > kMostRowsOnScreen) {
    section.notes.push_back(
        fmt::format("{} more jobs are in --jsonl and --html.", table.rows.size() - kMostRowsOnScreen));
    table.rows.resize(kMostRowsOnScreen);
  }
  table.drop_empty_columns();
  if (!table.rows.empty()) section.tables.push_back(std::move(table));
}

/// What went wrong comes first, so that a cut table shows it.
Table jobs_table(std::vector<records::Job> jobs, bool names_runs) {
  std::ranges::stable_sort(jobs, {}, [](const records::Job& job) {
    return std::tuple(job.status == records::job_status::kOk, job.status == records::job_status::kCancelled,
                      job.placement.run, job.placement.start_s);
  });
  Table table{.caption = names_runs ? "Every job" : "",
              .columns = {{"job", kLeft},
                          {"run", kLeft},
                          {"status", kLeft},
                          {"device", kLeft},
                          {"limits", kLeft},
                          {"start"},
                          {"end"},
                          {"took"},
                          {"alone"},
                          {"note", kLeft}}};
  for (const records::Job& job : jobs) {
    const records::Placement& p = job.placement;
    const bool is_ok = job.status == records::job_status::kOk;
    std::vector<std::string> notes;
    if (job.resumed == true) notes.emplace_back("from the earlier run");
    if (job.attempts > 1) notes.push_back(fmt::format("{} attempts", count_cell(job.attempts)));
    if (!is_ok && p.reason) notes.push_back(*p.reason);
    if (!is_ok && job.log) notes.push_back("see " + *job.log);
    table.rows.push_back({p.name, p.run.value_or(""),
                          job.exit_code.value_or(0) == 0
                              ? job.status
                              : fmt::format("{} ({})", job.status, count_cell(job.exit_code)),
                          place_cell(p), limits_cell(p), clock_cell(p.start_s), clock_cell(p.end_s),
                          seconds_cell(job.wall_s), seconds_cell(p.solo_s), join(notes, "; ")});
  }
  return table;
}

std::string outcome_cell(const records::Batch& batch) {
  std::vector<std::string> parts;
  for (const auto& [count, name] :
       {std::pair(batch.ok, "ok"), {batch.failed, "failed"}, {batch.cancelled, "cancelled"}}) {
    if (count > 0) parts.push_back(fmt::format("{} {}", count_cell(count), name));
  }
  return join(parts, ", ");
}

/// A run in which a job failed did less work, so its time is set beside no other.
records::Number comparable_s(const records::Batch& batch) {
  return batch.failed.value_or(0) + batch.cancelled.value_or(0) == 0 ? batch.makespan_s : std::nullopt;
}

Table runs_table(const std::vector<records::Batch>& batches) {
  records::Number slowest;
  for (const records::Batch& batch : batches) slowest = std::max(slowest, comparable_s(batch));
  Table table{.columns = {{"run", kLeft},
                          {"policy", kLeft},
                          {"partitions", kLeft},
                          {"took"},
                          {"predicted"},
                          {"speed-up over the slowest"},
                          {"jobs", kLeft}}};
  for (const records::Batch& batch : batches) {
    table.rows.push_back({batch.run.value_or(""), batch.run == policy_cell(batch) ? "" : policy_cell(batch),
                          batch.partitions.value_or(""), seconds_cell(batch.makespan_s),
                          seconds_cell(batch.predicted_s), ratio_cell(slowest, comparable_s(batch)),
                          outcome_cell(batch)});
  }
  table.drop_empty_columns();
  return table;
}

Table slowdowns_table(const std::vector<records::Job>& jobs, const std::vector<records::Batch>& batches) {
  Table table{.caption = "Each job's time, and that over its time alone",
              .columns = {{"job", kLeft}, {"alone"}}};
  std::map<records::Text, std::size_t> column_of;
  for (const records::Batch& batch : batches) {
    if (batch.run != "serial" && column_of.emplace(batch.run, table.columns.size()).second)
      table.columns.push_back({batch.run.value_or("")});
  }
  std::map<std::string, std::pair<std::size_t, records::Number>> row_and_solo;
  for (const records::Job& job : jobs) {
    const auto [entry, is_new] =
        row_and_solo.try_emplace(job.placement.name, table.rows.size(), std::nullopt);
    if (is_new) table.rows.emplace_back(table.columns.size()).front() = job.placement.name;
    auto& [row, solo_s] = entry->second;
    const bool is_ok = job.status == records::job_status::kOk;
    if (!solo_s) solo_s = job.placement.run == "serial" && is_ok ? job.wall_s : job.placement.solo_s;
    table.rows[row][1] = seconds_cell(solo_s);
    const auto column = column_of.find(job.placement.run);
    if (column == column_of.end()) continue;
    const std::string ratio = ratio_cell(job.wall_s, solo_s);
    table.rows[row][column->second] =
        is_ok ? seconds_cell(job.wall_s) + (ratio.empty() ? "" : " (" + ratio + ")") : job.status;
  }
  return table;
}

Section comparison_section(const std::vector<records::Job>& jobs, const std::vector<records::Batch>& batches,
                           Detail detail) {
  Section section{.title = "Sharing"};
  if (detail == Detail::summary) {
    std::vector<std::string> parts;
    parts.reserve(batches.size());
    for (const records::Batch& batch : batches)
      parts.push_back(fmt::format("{} {}", batch.run.value_or(""),
                                  comparable_s(batch) ? seconds_cell(batch.makespan_s) : "failed"));
    section.notes.push_back(
        fmt::format("a batch of {} jobs: {}", jobs.size() / batches.size(), join(parts, ", ")));
    return section;
  }
  section.tables.push_back(runs_table(batches));
  add_table(slowdowns_table(jobs, batches), detail, section);
  std::vector<records::Job> listed = jobs;
  if (detail != Detail::everything)
    std::erase_if(listed, [](const records::Job& job) { return job.status == records::job_status::kOk; });
  Table table = jobs_table(listed, true);
  if (detail != Detail::everything) table.caption = "Jobs that did not succeed";
  add_table(std::move(table), detail, section);
  for (const records::Batch& batch : batches) add_gantt(jobs, batch.run, section);
  return section;
}

}  // namespace

Section plan_section(const Run& run, Detail detail) {
  std::vector<records::PlannedJob> jobs = run.all<records::PlannedJob>();
  if (jobs.empty()) return {};
  std::ranges::stable_sort(jobs, {}, [](const records::PlannedJob& job) {
    return std::pair(job.placement.run, job.placement.start_s);
  });
  Section section{.title = "Plan"};
  Table table{.columns = {{"job", kLeft},
                          {"run", kLeft},
                          {"device", kLeft},
                          {"limits", kLeft},
                          {"memory"},
                          {"start"},
                          {"end"},
                          {"alone"},
                          {"why", kLeft}}};
  for (const auto& [p, memory_mib] : jobs) {
    table.rows.push_back({p.name, p.run.value_or(""), place_cell(p), limits_cell(p), memory_cell(memory_mib),
                          clock_cell(p.start_s), clock_cell(p.end_s), seconds_cell(p.solo_s),
                          p.reason.value_or("")});
  }
  add_table(std::move(table), detail, section);
  for (const records::Batch& batch : run.all<records::Batch>()) {
    section.facts.emplace_back(
        batch.run == batch.policy || !batch.run ? policy_cell(batch) : batch.run.value_or(""),
        batch.predicted_s ? "predicted to take " + seconds_cell(batch.predicted_s)
                          : "no prediction until every job has a profile and room: see `fullwarp profile`");
    add_gantt(jobs, batch.run, section);
  }
  return section;
}

Section batch_section(const Run& run, Detail detail) {
  const std::vector<records::Job> jobs = run.all<records::Job>();
  const std::vector<records::Batch> batches = run.all<records::Batch>();
  if (jobs.empty()) return {};
  if (!batches.empty() && batches.front().run) return comparison_section(jobs, batches, detail);
  const bool all_are_ok =
      std::ranges::count(jobs, records::job_status::kOk, &records::Job::status) == std::ssize(jobs);
  if (batches.empty() && all_are_ok && !run.all<records::Profile>().empty() && detail != Detail::everything)
    return {};

  Section section{.title = "Jobs"};
  const bool was_resumed = std::ranges::count(jobs, records::Flag(true), &records::Job::resumed) > 0;
  for (const records::Batch& batch : batches) {
    section.facts = {
        {"policy", policy_cell(batch) + (batch.partitions ? ", on partitions of " + *batch.partitions : "")},
        {"jobs", outcome_cell(batch)},
        {was_resumed ? "the rest took" : "took",
         seconds_cell(batch.remainder_s ? batch.remainder_s : batch.makespan_s) +
             (batch.predicted_s ? ", predicted " + seconds_cell(batch.predicted_s) : "")}};
  }
  if (const records::Text& log = jobs.back().log ? jobs.back().log : jobs.front().log)
    section.facts.emplace_back("logs", std::filesystem::path(*log).parent_path());
  add_table(jobs_table(jobs, false), detail, section);
  add_gantt(jobs, jobs.front().placement.run, section);
  return section;
}

}  // namespace fullwarp::jobs
