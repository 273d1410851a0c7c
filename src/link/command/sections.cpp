#include "link/command/records.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "link/command/results.hpp"
#include "measure/records.hpp"
#include "report/cells.hpp"

namespace fullwarp::link {

using namespace report;

Section benchmarks_section(const Run& run) {
  Chart chart{
      .title = "Speed-up over each baseline", .unit = "×", .series = {{"speed-up"}}, .logarithmic = true};
  Table table{.columns = {{"operation", kLeft},
                          {"count"},
                          {"total"},
                          {"each"},
                          {"compared with", kLeft},
                          {"its total"},
                          {"each"},
                          {"speed-up"}}};
  std::string last_name;
  for (const records::Benchmark& b : run.all<records::Benchmark>()) {
    if (b.backend != records::kLinkBackend) continue;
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
    if (speed_up.empty()) continue;
    chart.labels.push_back(fmt::format("{}, against {}", b.name, b.peer.value_or("")));
    chart.series.front().values.emplace_back(b.peer_median_ms.value_or(0) / b.median_ms.value_or(1));
  }
  Section section{.title = "Sharing memory between processes (fullwarp.link)", .charts = {chart}};
  section.add_table(std::move(table));
  return section;
}

Section channels_section(const Run& run) {
  Chart chart{.title = "Shared memory of each channel", .unit = "MiB", .series = {{"reserved"}, {"in use"}}};
  Table table{.columns = {{"channel", kLeft},
                          {"sender's PID"},
                          {"delivery", kLeft},
                          {"device", kLeft},
                          {"messages sent"},
                          {"still held"},
                          {"abandoned"},
                          {"memory in use"},
                          {"reserved"},
                          {"limit"},
                          {"readers' PIDs (messages held)", kLeft}}};
  for (const records::Channel& c : run.all<records::Channel>()) {
    std::vector<std::string> readers;
    for (const records::ChannelReader& reader : c.readers.value_or(std::vector<records::ChannelReader>()))
      readers.push_back(fmt::format("{} ({})", count_cell(reader.pid), count_cell(reader.held)));
    if (readers.empty()) readers = {c.readers ? "none" : "it does not answer"};
    table.rows.push_back({c.name, count_cell(c.pid), c.delivery.value_or(""), c.device.value_or(""),
                          count_cell(c.published), count_cell(c.in_flight), count_cell(c.abandoned),
                          memory_cell(c.used_mib), memory_cell(c.reserved_mib), memory_cell(c.max_mib),
                          join(readers, ", ")});
    chart.labels.push_back(c.name);
    chart.series[0].values.push_back(c.reserved_mib);
    chart.series[1].values.push_back(c.used_mib);
  }
  Section section{.title = "Channels", .charts = {chart}};
  section.add_table(std::move(table));
  return section;
}

Section weights_section(const Run& run) {
  Table table{.columns = {{"name", kLeft},
                          {"shared (UTC)", kLeft},
                          {"device", kLeft},
                          {"size"},
                          {"sharer's PID", kLeft},
                          {"workers' PIDs", kLeft}}};
  for (const records::Weights& weights : run.all<records::Weights>()) {
    std::vector<std::string> workers;
    workers.reserve(weights.workers.size());
    for (const records::WeightsWorker& worker : weights.workers)
      workers.push_back(std::to_string(worker.pid));
    table.rows.push_back({weights.name, weights.shared, weights.device, memory_cell(weights.size_mib),
                          weights.sharer_pid ? std::to_string(*weights.sharer_pid) : "no longer shared",
                          workers.empty() ? "none" : join(workers, ", ")});
  }
  Section section{.title = "Shared weights"};
  section.add_table(std::move(table));
  return section;
}

std::vector<std::string> link_verdict(const Run& run) {
  std::size_t timed = 0;
  std::size_t faster = 0;
  std::string hand_off;
  for (const records::Benchmark& b : run.all<records::Benchmark>()) {
    if (b.backend != records::kLinkBackend || !b.median_ms || !b.peer_median_ms) continue;
    ++timed;
    if (b.median_ms < b.peer_median_ms) ++faster;
    if (b.name.starts_with("hand off") && b.operation_ms)
      hand_off = fmt::format(" It takes {} to {}.", time_cell(b.operation_ms), b.name);
  }
  if (timed > 0)
    return {fmt::format("fullwarp.link is faster than its baseline in {} of {}.{}", faster,
                        counted(timed, "comparison"), hand_off)};
  std::vector<std::string> names;
  for (const records::Channel& channel : run.all<records::Channel>())
    names.push_back(channel.name + (channel.readers ? "" : " (it does not answer)"));
  if (names.empty()) return {};
  return {fmt::format("This machine has {}: {}.", counted(names.size(), "open channel"), first_few(names))};
}

}  // namespace fullwarp::link
