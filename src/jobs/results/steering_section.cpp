#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "jobs/results/records.hpp"
#include "jobs/results/results.hpp"
#include "report/cells.hpp"

namespace fullwarp::jobs {

using namespace report;

namespace {

std::string passed_cell(const records::Steering& job) {
  std::vector<std::string> parts;
  for (const auto& [count, kind] : {std::pair(job.graphs, "graph"),
                                    {job.cooperative, "cooperative"},
                                    {job.clusters, "cluster"},
                                    {job.others, "other"}}) {
    if (count > 0) parts.push_back(fmt::format("{} {}", count_cell(count), kind));
  }
  return join(parts, ", ");
}

/// On a screen, only the kernels that were moved at some time.
void add_routes(const records::Steering& job, Detail detail, Table& table) {
  for (const records::Route& route : job.routes) {
    const auto is_moved_twin = [&](const records::Route& other) {
      return other.multiprocessors && other.kernel == route.kernel && other.blocks == route.blocks;
    };
    if (detail != Detail::everything && std::ranges::none_of(job.routes, is_moved_twin)) continue;
    table.rows.push_back({job.name, job.run.value_or(""), kernel_cell(route.kernel),
                          fmt::format("{} × {}", count_cell(route.blocks), count_cell(route.threads)),
                          route.multiprocessors ? count_cell(route.multiprocessors) : "all",
                          count_cell(route.launches)});
  }
}

}  // namespace

Section steering_section(const Run& run, Detail detail) {
  const std::vector<records::Steering> jobs = run.all<records::Steering>();
  if (jobs.empty() || detail == Detail::summary) return {};
  Table totals{
      .columns = {
          {"job", kLeft}, {"run", kLeft}, {"launches"}, {"moved"}, {"timed"}, {"passed through", kLeft}}};
  Table routes{
      .caption = "Which kernel ran where",
      .columns = {
          {"job", kLeft}, {"run", kLeft}, {"kernel", kLeft}, {"blocks × threads"}, {"SMs"}, {"launches"}}};
  for (const records::Steering& job : jobs) {
    totals.rows.push_back({job.name, job.run.value_or(""), count_cell(job.launches), count_cell(job.moved),
                           count_cell(job.timed), passed_cell(job)});
    add_routes(job, detail, routes);
  }
  Section section{.title = "Steering"};
  constexpr std::size_t kMostRowsOnScreen = 20;
  for (Table* table : {&totals, &routes}) {
    if (detail != Detail::everything && table->rows.size() > kMostRowsOnScreen) {
      section.notes = {"More rows are in --jsonl, --html and --markdown."};
      table->rows.resize(kMostRowsOnScreen);
    }
    table->drop_empty_columns();
    if (!table->rows.empty()) section.tables.push_back(std::move(*table));
  }
  return section;
}

}  // namespace fullwarp::jobs
