#include <fmt/core.h>

#include "load/results/records.hpp"
#include "load/results/results.hpp"
#include "report/cells.hpp"

namespace fullwarp::load {

using namespace report;

namespace {

std::string offset_cell(const records::Client& client) {
  if (!client.clock_offset_ms) return "";
  return fmt::format("{:+.2f}{} ms", *client.clock_offset_ms,
                     client.clock_error_ms ? fmt::format(" ± {:.2f}", *client.clock_error_ms) : "");
}

}  // namespace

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
                          {"latency p99"},
                          {"sent late by, p99"},
                          {"clock offset"},
                          {"bottleneck", kLeft}}};
  const auto p99_cell = [](const records::Number& time, const records::Count& values) {
    return values >= records::values_needed(0.99) ? time_cell(time) : "";
  };
  for (const records::Client& c : clients) {
    table.rows.push_back({c.node, c.key.load.value_or(""), count_cell(c.key.step), count_cell(c.sent),
                          count_cell(c.ok), count_cell(c.failed), p99_cell(c.latency_p99_ms, c.ok),
                          p99_cell(c.send_lag_p99_ms, c.sent), offset_cell(c), limit_cell(c.limit)});
  }
  section.add_table(std::move(table));
  section.notes.emplace_back("The nodes started together, corrected for their clock offsets.");
  return section;
}

}  // namespace fullwarp::load
