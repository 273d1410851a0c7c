
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/text.hpp"
#include "report/cells.hpp"
#include "verify/results/records.hpp"
#include "verify/results/results.hpp"

namespace fullwarp::verify {

using namespace report;

Section fleet_section(const Run& run, Detail /*detail*/) {
  const std::vector<records::Node> nodes = run.all<records::Node>();
  Section section{.title = "Nodes"};
  if (nodes.empty()) return section;
  Table table{.columns = {{"node", kLeft},
                          {"status", kLeft},
                          {"GPUs", kLeft},
                          {"driver", kLeft},
                          {"memory bandwidth"},
                          {"fp16 multiply"},
                          {"copy to the GPU"},
                          {"failures"},
                          {"warnings"},
                          {"differs from others in", kLeft},
                          {"note", kLeft}}};
  Chart chart{
      .title = "Memory bandwidth of each node's slowest GPU", .unit = "GB/s", .series = {{"measured"}}};
  for (const records::Node& node : nodes) {
    table.rows.push_back({node.name, node.status,
                          node.gpu ? fmt::format("{} × {}", count_cell(node.gpus), *node.gpu) : "",
                          node.driver.value_or(""), figure_cell(node.memory_gb_per_s, " GB/s"),
                          figure_cell(node.fp16_tflops, " TFLOP/s"),
                          figure_cell(node.host_to_device_gb_per_s, " GB/s"), count_cell(node.failures),
                          count_cell(node.warnings), join(node.outliers, ", "), node.reason.value_or("")});
    if (!node.memory_gb_per_s) continue;
    chart.labels.push_back(node.name);
    chart.series.front().values.push_back(node.memory_gb_per_s);
  }
  section.add_table(std::move(table));
  if (!chart.labels.empty()) section.charts.push_back(std::move(chart));
  if (const auto stored =
          std::ranges::find_if(nodes, [](const records::Node& node) { return node.results.has_value(); });
      stored != nodes.end())
    section.notes.push_back(
        fmt::format("Each node's own results are in {}.",
                    std::filesystem::path(stored->results.value_or("")).parent_path().native()));
  return section;
}

}  // namespace fullwarp::verify
