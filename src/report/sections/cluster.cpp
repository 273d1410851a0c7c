#include "core/records/cluster.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "core/records/timing.hpp"
#include "core/text.hpp"
#include "report/sections/cells.hpp"
#include "report/sections/sections.hpp"

namespace fullwarp::report {
namespace {

std::string offset_cell(const records::Client& client) {
  if (!client.clock_offset_ms) return "";
  return fmt::format("{:+.2f}{} ms", *client.clock_offset_ms,
                     client.clock_error_ms ? fmt::format(" ± {:.2f}", *client.clock_error_ms) : "");
}

}  // namespace

Section fleet_section(const Run& run, Detail /*detail*/) {
  const std::vector<records::Node> nodes = run.all<records::Node>();
  Section section{.title = "Fleet"};
  if (nodes.empty()) return section;
  Table table{.columns = {{"node", kLeft},
                          {"status", kLeft},
                          {"GPUs", kLeft},
                          {"driver", kLeft},
                          {"memory"},
                          {"fp16"},
                          {"to device"},
                          {"fail"},
                          {"warn"},
                          {"outlier in", kLeft},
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
  table.drop_empty_columns();
  section.tables.push_back(std::move(table));
  if (!chart.labels.empty()) section.charts.push_back(std::move(chart));
  if (const auto stored =
          std::ranges::find_if(nodes, [](const records::Node& node) { return node.results.has_value(); });
      stored != nodes.end())
    section.notes.push_back(
        fmt::format("Each node's own results are in {}.",
                    std::filesystem::path(stored->results.value_or("")).parent_path().native()));
  return section;
}

Section clients_section(const Run& run, Detail /*detail*/) {
  const std::vector<records::Client> clients = run.all<records::Client>();
  Section section{.title = "Clients"};
  if (clients.empty()) return section;
  Table table{.columns = {{"node", kLeft},
                          {"load", kLeft},
                          {"step"},
                          {"sent"},
                          {"ok"},
                          {"failed"},
                          {"p99"},
                          {"send lag p99"},
                          {"clock offset"},
                          {"limit", kLeft}}};
  const auto p99_cell = [](const records::Number& time, const records::Count& values) {
    return values >= records::values_needed(0.99) ? time_cell(time) : "";
  };
  for (const records::Client& c : clients) {
    table.rows.push_back({c.node, c.key.load.value_or(""), count_cell(c.key.step), count_cell(c.sent),
                          count_cell(c.ok), count_cell(c.failed), p99_cell(c.latency_p99_ms, c.ok),
                          p99_cell(c.send_lag_p99_ms, c.sent), offset_cell(c), c.limit.value_or("")});
  }
  table.drop_empty_columns();
  section.tables.push_back(std::move(table));
  section.notes.emplace_back("The common start allows for the offsets, and is as exact as their ±.");
  return section;
}

}  // namespace fullwarp::report
