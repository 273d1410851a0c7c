#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "attention/results/by_shape.hpp"
#include "attention/results/records.hpp"
#include "attention/results/results.hpp"
#include "base/text.hpp"
#include "report/cells.hpp"
#include "report/timing_notes.hpp"

namespace fullwarp::attn {

using namespace report;

namespace {

namespace status = records::status;

constexpr std::string_view kPyTorchPrefix = "torch-";
constexpr const char* kEveryBackend = "All back ends";

std::string time_or_status(const records::Measurement& measurement) {
  return measurement.status == status::kOk ? time_cell(measurement.timing.median_ms) : measurement.status;
}

std::string check_cell(const std::optional<records::OutputCheck>& check) {
  if (!check) return "";
  if (check->finite == false) return "not finite";
  return error_cell(check->max_abs_diff) + (check->status == status::kFail ? " FAIL" : "");
}

Table figures_table(const AttentionResults& results) {
  Table table{.caption = results.shared_label,
              .columns = {{"shape", kLeft},
                          {"back end", kLeft},
                          {"time"},
                          {"within"},
                          {"eager call"},
                          {"TFLOP/s"},
                          {"extra memory"},
                          {"max error"},
                          {"warnings", kLeft}}};
  for (const ShapeResult& shape : results.shapes) {
    if (shape.failed_to_start)
      table.rows.push_back({shape.label, "all", shape.failed_to_start->status, "", "", "", "", "", ""});
    for (const auto& [m, check] : shape.backends) {
      // On the CPU nothing is launched, and the two times are one.
      const std::string eager = m.timing.timer == "clock" ? "" : time_cell(m.timing.call_ms);
      table.rows.push_back({shape.label, m.backend, time_or_status(m), uncertainty_cell(m.timing), eager,
                            figure_cell(m.tflops), memory_cell(m.extra_peak_mib), check_cell(check),
                            join(m.timing.warnings, ", ")});
    }
  }
  table.drop_empty_columns();
  return table;
}

bool is_pytorchs(std::string_view backend) { return backend.starts_with(kPyTorchPrefix); }

/// As "9.18 µs cudnn".
std::string fastest_of_pytorch(const ShapeResult& shape) {
  const records::Measurement* best = nullptr;
  for (const auto& [m, check] : shape.backends) {
    if (!is_pytorchs(m.backend) || m.status != status::kOk || (check && check->status == status::kFail))
      continue;
    if (best == nullptr || m.timing.median_ms < best->timing.median_ms) best = &m;
  }
  if (best == nullptr) return "";
  return time_cell(best->timing.median_ms) + " " + best->backend.substr(kPyTorchPrefix.size());
}

/// A row a shape: the times of our back ends and of PyTorch's fastest, and more about `flash`.
Table summary_table(const AttentionResults& results, const std::map<std::string, double>& matrix_rates) {
  Table table{.caption = results.shared_label, .columns = {{"shape", kLeft}}};
  std::vector<std::string> ours = results.backend_names;
  std::erase_if(ours, is_pytorchs);
  for (const std::string& name : ours) table.columns.push_back({name});
  table.columns.insert(table.columns.end(),
                       {{"PyTorch's best"}, {"flash TFLOP/s"}, {"of matmul"}, {"max error"}});
  for (const ShapeResult& shape : results.shapes) {
    std::vector<std::string>& row = table.rows.emplace_back(1, shape.label);
    for (const std::string& name : ours) {
      const BackendResult* result = shape.find(name);
      row.push_back(result != nullptr ? time_or_status(result->measurement) : "");
    }
    row.push_back(fastest_of_pytorch(shape));
    if (const BackendResult* flash = shape.find("flash")) {
      const auto ceiling = matrix_rates.find(shape.shape.dtype.value_or(""));
      // Decoding is bound by memory, so the matrix rate is not its ceiling.
      const bool comparable = ceiling != matrix_rates.end() && shape.shape.queries > 1;
      row.insert(row.end(), {figure_cell(flash->measurement.tflops),
                             comparable ? percent_cell(flash->measurement.tflops, ceiling->second) : "",
                             check_cell(flash->check)});
    }
    row.resize(table.columns.size());
  }
  table.drop_empty_columns();
  return table;
}

template <class Value>
Chart chart_of(const AttentionResults& results, Chart chart, Value value) {
  for (const ShapeResult& shape : results.shapes) chart.labels.push_back(shape.label);
  for (const std::string& name : results.backend_names) {
    Series& series = chart.series.emplace_back(Series{.name = name});
    for (const ShapeResult& shape : results.shapes) {
      const BackendResult* result = shape.find(name);
      series.values.push_back(result != nullptr ? value(result->measurement) : std::nullopt);
    }
  }
  return chart;
}

struct Reason {
  std::string text;
  bool is_failure = false;
  bool concerns_flash = false;
};

/// Why figures are missing or wrong. A reason that holds on several shapes is given once.
std::vector<Reason> reasons(const AttentionResults& results) {
  std::vector<std::pair<std::string, std::string>> order;
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> labels;
  const auto add = [&](const ShapeResult& shape, const std::string& who, const std::string& outcome,
                       const records::Text& why) {
    if (outcome == status::kOk) return;
    const std::pair key(who, why ? outcome + ", " + *why : outcome);
    if (labels[key].empty()) order.push_back(key);
    labels[key].push_back(shape.label);
  };
  for (const ShapeResult& shape : results.shapes) {
    if (const auto& failed = shape.failed_to_start) add(shape, kEveryBackend, failed->status, failed->reason);
    for (const auto& [m, check] : shape.backends) {
      add(shape, m.backend, m.status, m.reason);
      if (check && m.status == status::kOk)
        add(shape, "The check of " + m.backend, check->status, check->reason);
    }
  }
  std::vector<Reason> notes;
  for (const auto& key : order) {
    const auto& [who, why] = key;
    const std::vector<std::string>& at = labels[key];
    const std::string where = at.size() == 1 ? "at " + at.front() : fmt::format("on {} shapes", at.size());
    notes.push_back({.text = fmt::format("{} {}: {}{}", who, where, why, why.ends_with('.') ? "" : "."),
                     .is_failure = why.starts_with(status::kError) || why.starts_with(status::kFail),
                     .concerns_flash = who == "flash" || who == kEveryBackend});
  }
  return notes;
}

/// The screen has room for one: of what fails the survey, or else of why `flash` has no figure.
std::vector<std::string> chief_reason(const std::vector<Reason>& all) {
  auto chief = std::ranges::find_if(all, &Reason::is_failure);
  if (chief == all.end()) chief = std::ranges::find_if(all, &Reason::concerns_flash);
  if (chief == all.end()) return {};
  const auto failures = std::ranges::count_if(all, &Reason::is_failure);
  return {failures > 1 ? fmt::format("{} failures. The first: {}", failures, chief->text) : chief->text};
}

std::string legend(const AttentionResults& results) {
  std::set<std::string> kernels;
  std::set<std::string> references;
  for (const ShapeResult& shape : results.shapes) {
    for (const auto& [m, check] : shape.backends) {
      if (m.kernel) kernels.insert(m.backend + " ran " + *m.kernel);
      if (check && check->reference && check->max_abs_diff) references.insert(*check->reference);
    }
  }
  std::vector<std::string> parts;
  if (!kernels.empty()) parts.push_back(fmt::format("Kernels: {}.", fmt::join(kernels, ", ")));
  if (!references.empty())
    parts.push_back(fmt::format("Errors are against {} in fp32.", fmt::join(references, " or ")));
  return join(parts, " ");
}

Section section_of(const Run& run, Detail detail, const std::map<std::string, double>& matrix_rates) {
  Section section{.title = "Attention, forward"};
  const AttentionResults results = gather_attention(run);
  if (results.shapes.empty()) return section;

  std::vector<LabelledTiming> timings;
  for (const ShapeResult& shape : results.shapes) {
    for (const auto& [m, check] : shape.backends) {
      if (m.status == status::kOk) timings.push_back({m.backend + " at " + shape.label, &m.timing});
    }
  }
  section.tables.push_back(detail == Detail::summary ? summary_table(results, matrix_rates)
                                                     : figures_table(results));
  if (detail == Detail::everything && !timings.empty()) {
    section.tables.push_back(context_table(timings));
    section.charts = {
        chart_of(results, {.title = "Speed", .unit = "TFLOP/s"}, std::mem_fn(&records::Measurement::tflops)),
        chart_of(results, {.title = "Extra memory", .unit = "MiB", .logarithmic = true},
                 std::mem_fn(&records::Measurement::extra_peak_mib))};
  }
  if (detail == Detail::summary) {
    section.notes = chief_reason(reasons(results));
  } else {
    for (Reason& reason : reasons(results)) section.notes.push_back(std::move(reason.text));
  }
  if (std::string line = legend(results); !line.empty() && detail != Detail::summary)
    section.notes.push_back(line);
  for (std::string& note : timing_notes(timings, detail, "--max-time of `attention`"))
    section.notes.push_back(std::move(note));
  return section;
}

}  // namespace

Section attention_section(const Run& run, Detail detail) { return section_of(run, detail, {}); }

Section summary_section(const Run& run, const std::map<std::string, double>& matrix_rates) {
  return section_of(run, Detail::summary, matrix_rates);
}

}  // namespace fullwarp::attn
