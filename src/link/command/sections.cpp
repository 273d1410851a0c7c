#include "link/command/records.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "link/command/results.hpp"
#include "measure/records.hpp"
#include "report/cells.hpp"

namespace fullwarp::link {

using namespace report;

Section link_section(const Run& run, Detail detail) {
  Section section{.title = "Link"};
  Table table{.columns = {{"operation", kLeft},
                          {"count"},
                          {"total"},
                          {"each"},
                          {"baseline", kLeft},
                          {"its total"},
                          {"each"},
                          {"speed-up"}}};
  std::string allocation;
  std::string handoff;
  std::string last_name;
  for (const records::Benchmark& b : run.all<records::Benchmark>()) {
    if (b.backend != records::Benchmark::kLink) continue;
    const auto each = [&](const records::Number& total) {
      return total && b.operations > 0 ? time_cell(*total / static_cast<double>(b.operations.value_or(1)))
                                       : "";
    };
    const std::string speed_up = b.peer_median_ms && b.median_ms > 0
                                     ? figure_cell(*b.peer_median_ms / b.median_ms.value_or(1), "×")
                                     : "";
    std::vector<std::string>& row = table.rows.emplace_back(
        std::vector{b.name, count_cell(b.operations), time_cell(b.median_ms), each(b.median_ms),
                    b.peer.value_or(""), time_cell(b.peer_median_ms), each(b.peer_median_ms), speed_up});
    if (b.name == last_name) std::fill_n(row.begin(), 4, "");
    last_name = b.name;
    const std::string headline = fmt::format("{}: {}", b.name, each(b.median_ms));
    if (b.name.starts_with("allocate and free")) allocation = headline;
    if (b.name.starts_with("hand off")) handoff = headline;
  }
  if (detail == Detail::summary && !table.rows.empty())
    section.notes = {allocation + (allocation.empty() || handoff.empty() ? "" : "; ") + handoff};
  if (detail != Detail::summary && !table.rows.empty()) section.tables = {table};
  return section;
}

Section channels_section(const Run& run, Detail /*detail*/) {
  Table table{.columns = {{"channel", kLeft},
                          {"process"},
                          {"delivery", kLeft},
                          {"device", kLeft},
                          {"published"},
                          {"in flight"},
                          {"abandoned"},
                          {"in use"},
                          {"reserved"},
                          {"at most"},
                          {"readers (messages held)", kLeft}}};
  for (const records::Channel& c : run.all<records::Channel>()) {
    std::vector<std::string> readers;
    for (const records::ChannelReader& reader : c.readers.value_or(std::vector<records::ChannelReader>()))
      readers.push_back(fmt::format("{} ({})", count_cell(reader.pid), count_cell(reader.held)));
    if (readers.empty()) readers = {c.readers ? "none" : "it does not answer"};
    table.rows.push_back({c.name, count_cell(c.pid), c.delivery.value_or(""), c.device.value_or(""),
                          count_cell(c.published), count_cell(c.in_flight), count_cell(c.abandoned),
                          memory_cell(c.used_mib), memory_cell(c.reserved_mib), memory_cell(c.max_mib),
                          join(readers, ", ")});
  }
  return table.rows.empty() ? Section{} : Section{.title = "Channels", .tables = {table}};
}

}  // namespace fullwarp::link
