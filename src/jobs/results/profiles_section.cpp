#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "jobs/results/records.hpp"
#include "jobs/results/results.hpp"
#include "report/cells.hpp"
#include "report/first_items.hpp"

namespace fullwarp::jobs {

using namespace report;

namespace {

std::string whole_percent(const records::Number& percent) { return percent_cell(percent, 100.0); }

Table kernels_table(const records::Profile& profile) {
  Table table{.caption = "Top kernels of " + profile.name,
              .columns = {{"kernel", kLeft},
                          {"launches"},
                          {"time"},
                          {"% of all kernel time"},
                          {"each"},
                          {"blocks × threads"},
                          {"SMs filled"}}};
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
      .title = "Where each job's time goes", .unit = "s", .series = {{"CPU"}, {"kernels"}, {"copies"}}};
  for (const records::Profile& profile : profiles) {
    chart.labels.push_back(profile.name);
    chart.series[0].values.push_back(profile.host_s);
    chart.series[1].values.push_back(profile.kernel_s);
    chart.series[2].values.push_back(profile.copy_s);
  }
  return chart;
}

}  // namespace

std::string bound_cell(const records::Text& bound) {
  if (bound == "host") return "the CPU";
  return bound == "launches" ? "launching kernels" : bound.value_or("");
}

Section profiles_section(const Run& run, Detail detail) {
  using records::Profile;
  constexpr std::size_t kMostInFull = 40;
  const bool is_by_product = run.count<records::Batch>() > 0;
  if (run.count<Profile>() == 0 || (is_by_product && detail != Detail::everything)) return {};
  FirstItems<Profile> busiest(kMostTableRows, [](const Profile& a, const Profile& b) {
    return std::pair(a.gpu_share_percent, a.wall_s) > std::pair(b.gpu_share_percent, b.wall_s);
  });
  run.for_each<Profile>([&](Profile profile) { busiest.add(std::move(profile)); });
  const std::vector<Profile>& profiles = busiest.sorted();

  Section section{.title = "Profiles"};
  Table table{.caption = profiles.size() > 1 ? "the job that uses most of the GPU first" : "",
              .columns = {{"job", kLeft},
                          {"device", kLeft},
                          {"took"},
                          {"in kernels"},
                          {"in copies"},
                          {"on the CPU"},
                          {"launches"},
                          {"SMs filled"},
                          {"GPU used"},
                          {"GPU memory"},
                          {"host memory"},
                          {"limited by", kLeft}},
              .rows_left_out = busiest.left_out()};
  for (const records::Profile& p : profiles) {
    table.rows.push_back({p.name, p.device.value_or(""), seconds_cell(p.wall_s), seconds_cell(p.kernel_s),
                          seconds_cell(p.copy_s), seconds_cell(p.host_s), count_cell(p.kernels),
                          whole_percent(p.sm_use_percent), whole_percent(p.gpu_share_percent),
                          memory_cell(p.peak_mib), memory_cell(p.host_peak_mib), bound_cell(p.bound)});
    if (p.reason)
      section.notes.push_back(
          fmt::format("{}{}: {}.", p.name, p.cached == true ? "" : " is not cached", *p.reason));
  }
  if (std::ranges::any_of(profiles, [](const Profile& p) { return p.sm_use_percent.has_value(); }))
    section.notes.emplace_back(
        "SMs filled: the share of the GPU's multiprocessors that a kernel occupies. GPU used: that share "
        "over the "
        "job's whole time.");
  if (std::ranges::count(profiles, records::Flag(false), &records::Profile::alone) > 0)
    section.notes.emplace_back(
        "Some were measured beside other jobs, and are longer than alone. `fullwarp profile` measures each "
        "by itself.");
  section.add_table(std::move(table));
  const auto first = std::span(profiles).first(std::min(profiles.size(), kMostInFull));
  for (const records::Profile& profile : first) {
    if (!profile.top_kernels.empty() && (profiles.size() == 1 || detail == Detail::everything))
      section.add_table(kernels_table(profile));
  }
  section.charts.push_back(time_chart(first));
  if (first.size() < profiles.size() && detail == Detail::everything)
    section.notes.push_back(fmt::format("The chart and the top kernels are of the first {} of {} jobs.",
                                        first.size(), busiest.total()));
  return section;
}

}  // namespace fullwarp::jobs
