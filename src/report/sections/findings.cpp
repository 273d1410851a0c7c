#include "report/sections/findings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "device/gpu/records.hpp"
#include "report/cells.hpp"

namespace fullwarp::report {
namespace {

namespace status = records::status;

struct StatusWords {
  std::string_view status, one, several;
};

constexpr auto kWorstFirst = std::to_array<StatusWords>({{status::kFail, "failed", "failed"},
                                                         {status::kError, "error", "errors"},
                                                         {status::kWarn, "warning", "warnings"},
                                                         {status::kPass, "passed", "passed"},
                                                         {status::kSkip, "skipped", "skipped"}});

std::size_t rank_of(std::string_view name) {
  return static_cast<std::size_t>(std::ranges::find(kWorstFirst, name, &StatusWords::status) -
                                  kWorstFirst.begin());
}

}  // namespace

bool is_problem(const records::Finding& finding) { return rank_of(finding.status) <= rank_of(status::kWarn); }

FindingList::FindingList(const Run& run) {
  std::map<std::tuple<std::string, std::string, records::Text>, std::size_t> row_indices;
  Counts row_counts{};
  bool has_devices = false;
  run.for_each<records::Finding>([&](records::Finding finding) {
    const std::size_t rank = rank_of(finding.status);
    ++counts_[rank];
    has_devices |= !finding.devices.empty();
    const std::tuple key(finding.id, finding.status, finding.message);
    if (const auto known = row_indices.find(key); known != row_indices.end() && finding.devices.size() == 1) {
      rows_[known->second].devices.push_back(finding.devices.front());
    } else if (++row_counts[rank] > kMostTableRows) {
      ++left_out_;
    } else {
      row_indices.emplace(key, rows_.size());
      rows_.push_back(std::move(finding));
    }
  });
  std::ranges::stable_sort(rows_, {}, [](const records::Finding& row) { return rank_of(row.status); });
  // A run that describes no card itself has gathered its findings from other hosts.
  const std::size_t gpus = run.count<records::Gpu>();
  names_gpus_ = gpus > 1 || (gpus == 0 && has_devices);
}

bool FindingList::any_passed() const { return counts_[rank_of(status::kPass)] > 0; }

std::string FindingList::counts() const {
  std::vector<std::string> parts;
  for (const auto& [name, one, several] : kWorstFirst) {
    if (const std::size_t count = counts_[rank_of(name)])
      parts.push_back(fmt::format("{} {}", count, count == 1 ? one : several));
  }
  return join(parts, ", ");
}

std::string FindingList::subject(const records::Finding& row) const {
  return names_gpus_ && !row.devices.empty() ? row.id + " on " + first_few(row.devices) : row.id;
}

std::vector<std::string> FindingList::verdict() const {
  constexpr std::size_t kMostNamed = 3;
  const auto problems = static_cast<std::size_t>(std::ranges::count_if(rows_, is_problem));
  std::vector<std::string> sentences;
  if (problems == 0 && any_passed())
    sentences.push_back(fmt::format("No check found a problem ({}).", counts()));
  if (problems > kMostNamed || (problems > 0 && any_passed()))
    sentences.push_back(
        fmt::format("The checks found {} ({}).", problems == 1 ? "one problem" : "problems", counts()));
  for (const records::Finding& row : std::span(rows_).first(std::min(problems, kMostNamed))) {
    sentences.push_back(fmt::format("{} ({}): {}{}", row.status == status::kWarn ? "Warning" : "Failure",
                                    subject(row), with_full_stop(row.message.value_or("")),
                                    row.remedy ? " " + *row.remedy : ""));
  }
  return sentences;
}

Chart FindingList::chart() const {
  Chart chart{.title = "Findings by status", .unit = "findings", .series = {{"findings"}}};
  for (const StatusWords& words : kWorstFirst) {
    chart.labels.emplace_back(words.several);
    chart.series.front().values.emplace_back(counts_[rank_of(words.status)]);
  }
  return chart;
}

Section FindingList::section(Detail detail) const {
  Table first{.caption = any_passed() ? counts() : "",
              .columns = {{"status", kLeft}, {"check", kLeft}, {"GPU", kLeft}, {"result", kLeft}}};
  Table rest{.caption = "Checks that passed or were skipped", .columns = first.columns};
  const bool is_split = detail == Detail::everything && !rows_.empty() && is_problem(rows_.front());
  for (const records::Finding& finding : rows_) {
    Table& table = is_split && !is_problem(finding) ? rest : first;
    table.rows.push_back({finding.status, finding.id, names_gpus_ ? join(finding.devices, ", ") : "",
                          finding.message.value_or("")});
    if (finding.remedy) table.rows.push_back({"", "", "", "→ " + *finding.remedy});
  }
  first.rows_left_out = left_out_;
  Section section{.title = "Findings"};
  section.add_table(std::move(first));
  section.add_table(std::move(rest));
  return section;
}

}  // namespace fullwarp::report
