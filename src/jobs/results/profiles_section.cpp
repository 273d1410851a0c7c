#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "jobs/results/records.hpp"
#include "jobs/results/results.hpp"
#include "report/cells.hpp"

namespace fullwarp::jobs {

using namespace report;

namespace {

std::string whole_percent(const records::Number& percent) { return percent_cell(percent, 100.0); }

Table kernels_table(const records::Profile& profile) {
  Table table{.caption = "Top kernels of " + profile.name,
              .columns = {{"kernel", kLeft},
                          {"launches"},
                          {"time"},
                          {"of kernel time"},
                          {"each"},
                          {"blocks × threads"},
                          {"SM use"}}};
  for (const records::TopKernel& k : profile.top_kernels) {
    const records::Number each_s = k.total_s && k.launches && *k.launches > 0
                                       ? records::Number(*k.total_s / static_cast<double>(*k.launches))
                                       : std::nullopt;
    table.rows.push_back({kernel_cell(k.name), count_cell(k.launches), seconds_cell(k.total_s),
                          percent_cell(k.total_s, profile.kernel_s), seconds_cell(each_s),
                          fmt::format("{} × {}", count_cell(k.blocks), count_cell(k.threads)),
                          whole_percent(k.sm_use_percent)});
  }
  return table;
}

Chart time_chart(std::span<const records::Profile> profiles) {
  Chart chart{
      .title = "Where each job's time goes", .unit = "s", .series = {{"host"}, {"kernels"}, {"copies"}}};
  for (const records::Profile& profile : profiles) {
    chart.labels.push_back(profile.name);
    chart.series[0].values.push_back(profile.host_s);
    chart.series[1].values.push_back(profile.kernel_s);
    chart.series[2].values.push_back(profile.copy_s);
  }
  return chart;
}

}  // namespace

Section profiles_section(const Run& run, Detail detail) {
  constexpr std::size_t kMostInFull = 40;
  std::vector<records::Profile> profiles = run.all<records::Profile>();
  const bool is_by_product = !run.all<records::Batch>().empty();
  if (profiles.empty() || detail == Detail::summary || (is_by_product && detail != Detail::everything))
    return {};
  std::ranges::stable_sort(profiles, std::greater(), [](const records::Profile& p) {
    return std::pair(p.gpu_share_percent, p.wall_s);
  });

  Section section{.title = "Profiles"};
  Table table{.caption = profiles.size() > 1 ? "Ranked by their share of the GPU" : "",
              .columns = {{"job", kLeft},
                          {"device", kLeft},
                          {"wall"},
                          {"kernels"},
                          {"copies"},
                          {"host"},
                          {"launches"},
                          {"SM use"},
                          {"GPU share"},
                          {"GPU memory"},
                          {"host memory"},
                          {"bound by", kLeft}}};
  for (const records::Profile& p : profiles) {
    table.rows.push_back({p.name, p.device.value_or(""), seconds_cell(p.wall_s), seconds_cell(p.kernel_s),
                          seconds_cell(p.copy_s), seconds_cell(p.host_s), count_cell(p.kernels),
                          whole_percent(p.sm_use_percent), whole_percent(p.gpu_share_percent),
                          memory_cell(p.peak_mib), memory_cell(p.host_peak_mib), p.bound.value_or("")});
    if (p.reason)
      section.notes.push_back(
          fmt::format("{}{}: {}.", p.name, p.cached == true ? "" : " is not cached", *p.reason));
  }
  if (std::ranges::count(profiles, records::Flag(false), &records::Profile::alone) > 0)
    section.notes.emplace_back(
        "Some were measured beside other jobs, and are longer than alone. `fullwarp profile` measures each "
        "by itself.");
  table.drop_empty_columns();
  section.tables.push_back(table);
  const auto first = std::span(profiles).first(std::min(profiles.size(), kMostInFull));
  for (const records::Profile& profile : first) {
    if (!profile.top_kernels.empty() && (profiles.size() == 1 || detail == Detail::everything))
      section.tables.push_back(kernels_table(profile));
  }
  section.charts.push_back(time_chart(first));
  if (first.size() < profiles.size() && detail == Detail::everything)
    section.notes.push_back(fmt::format("The chart and the top kernels are of the first {} of {} jobs.",
                                        first.size(), profiles.size()));
  return section;
}

}  // namespace fullwarp::jobs
