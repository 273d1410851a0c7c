#include <fmt/core.h>

#include <cmath>
#include <map>

#include "attention/results/results.hpp"
#include "measure/records.hpp"
#include "report/cells.hpp"

namespace fullwarp::attn {

using namespace report;

namespace {

struct Ratios {
  std::vector<double> known;
  std::size_t missing = 0;
  double lowest = 0;
  std::string worst_shape;

  void add(double ratio, const std::string& shape) {
    if (known.empty() || ratio < lowest) {
      lowest = ratio;
      worst_shape = shape;
    }
    known.push_back(ratio);
  }
};

std::string summarise(const std::string& backend, const Ratios& ratios) {
  if (ratios.known.empty())
    return fmt::format("{}: no shape has a time for both it and another back end. --torch adds others.",
                       backend);
  double log_sum = 0;
  for (const double ratio : ratios.known) log_sum += std::log(ratio);
  const std::size_t count = ratios.known.size();
  const std::string speed = fmt::format("{} runs at {:.2f}× the speed of the fastest other back end", backend,
                                        std::exp(log_sum / static_cast<double>(count)));
  if (count == 1 && ratios.missing == 0) return speed + ".";
  return fmt::format("{} (geometric mean over {}{} shapes; the lowest is {:.2f}×). Its worst shape is {}.",
                     speed, count, ratios.missing > 0 ? fmt::format(" of {}", count + ratios.missing) : "",
                     ratios.lowest, ratios.worst_shape);
}

}  // namespace

Section benchmark_section(const Run& run) {
  Section section{.title = "Against the fastest other back end"};
  Table table{.columns = {{"shape", kLeft},
                          {"back end", kLeft},
                          {"time"},
                          {"fastest other", kLeft},
                          {"its time"},
                          {"speed-up"}}};
  std::map<std::string, Ratios> by_backend;
  for (const auto& [b, pass] : run.all<records::AttentionBenchmark>()) {
    // Attention times one call; a batch of operations is another feature's.
    if (b.operations) continue;
    const char* suffix = pass == records::pass::kBackward ? "'s backward pass" : "";
    Ratios& ratios = by_backend[b.backend.value_or("fullwarp") + suffix];
    std::string speed_up;
    if (b.median_ms && b.peer_median_ms && *b.median_ms > 0 && *b.peer_median_ms > 0) {
      ratios.add(*b.peer_median_ms / *b.median_ms, b.name);
      speed_up = fmt::format("{:.2f}×", ratios.known.back());
    } else {
      ++ratios.missing;
    }
    table.rows.push_back({b.name, b.backend.value_or(""), time_cell(b.median_ms), b.peer.value_or(""),
                          time_cell(b.peer_median_ms), speed_up});
  }
  if (table.rows.empty()) return section;
  section.add_table(std::move(table));
  for (const auto& [backend, ratios] : by_backend) section.notes.push_back(summarise(backend, ratios));
  return section;
}

}  // namespace fullwarp::attn
