#include "compare/stored_figures.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <set>

#include "core/records/attention.hpp"
#include "core/records/compare.hpp"
#include "core/records/verify.hpp"
#include "core/text.hpp"

namespace fullwarp::compare {
namespace {

struct Spread {
  records::Number low, high, min, max;
  records::Count count;
};

/// The error of a median's logarithm: from its 95% interval, or else from the range of the samples.
measure::LogEstimate estimate_of(double value, const Spread& spread) {
  constexpr double kErrorsAcrossInterval = 2 * 1.96;
  constexpr double kMedianInefficiency = 1.2533;
  constexpr std::int64_t kAssumedCount = 10;
  const auto count = static_cast<double>(spread.count.value_or(kAssumedCount));
  const auto width = [](records::Number low, records::Number high) {
    return low && high && *low > 0 && *high >= *low ? std::optional(std::log(*high / *low)) : std::nullopt;
  };
  if (count < 2) return {std::log(value)};
  if (const auto interval = width(spread.low, spread.high))
    return {std::log(value), *interval / kErrorsAcrossInterval, count - 1};
  // The range of up to ten samples is about the square root of their count, in deviations.
  if (const auto range = width(spread.min, spread.max))
    return {std::log(value), kMedianInefficiency * *range / std::min<double>(count, kAssumedCount),
            count - 1};
  return {std::log(value)};
}

StoredFigure with_value(StoredFigure figure, const records::Number& value, const Spread& spread) {
  if (value && *value > 0) {
    figure.value = value;
    figure.estimate = estimate_of(*value, spread);
  }
  return figure;
}

StoredFigure timed(StoredFigure figure, const records::Number& value, const records::Timing& timing) {
  if (timing.timer) figure.context["timer"] = *timing.timer;
  if (timing.cache) figure.context["cache"] = *timing.cache;
  figure.sm_clock_mhz = timing.sm_clock_mhz;
  figure.warnings = timing.warnings;
  return with_value(
      std::move(figure), value,
      {timing.median_low_ms, timing.median_high_ms, timing.min_ms, timing.max_ms, timing.intervals});
}

/// The defaults are left out, so that the name stays short.
std::string name_of(const records::Measurement& m) {
  const records::Shape& shape = m.shape;
  std::string name = m.backend;
  const auto add = [&](const char* label, const records::Count& count, const records::Count& usual = {}) {
    if (count && count != usual) name += fmt::format(" {}={}", label, *count);
  };
  add("N", shape.queries);
  add("Nk", shape.keys, shape.queries);
  add("B", shape.batch);
  add("H", shape.heads);
  add("Hkv", shape.kv_heads, shape.heads);
  add("D", shape.dim);
  for (const records::Text& text : {shape.dtype, shape.causal, shape.layout}) {
    if (text && text != "none" && text != "bhnd") name += " " + *text;
  }
  return name;
}

void add_facts(const Record& record, const std::string& prefix, std::initializer_list<std::string_view> keys,
               Context& context) {
  for (const Record::Cell& cell : record.cells()) {
    if (!cell.text.empty() && std::ranges::find(keys, cell.key) != keys.end())
      context[prefix + cell.key] = cell.text;
  }
}

std::vector<StoredFigure> figures_in(const Run& run) {
  std::vector<StoredFigure> figures;
  for (const records::Probe& probe : run.all<records::Probe>()) {
    figures.push_back(figure_of(probe));
  }
  // A `benchmark` record only repeats two of these.
  for (const records::Measurement& m : run.all<records::Measurement>()) {
    figures.push_back(timed({name_of(m), "ms"}, m.timing.median_ms, m.timing));
    if (m.shape.scale) figures.back().context["scale"] = fmt::format("{:g}", *m.shape.scale);
    if (m.kernel) figures.back().context["kernel"] = *m.kernel;
  }
  for (const records::Variant& v : run.all<records::Variant>()) {
    if (v.status == records::status::kSkip) continue;
    StoredFigure figure{v.metric ? v.name + ", " + *v.metric : v.name, v.unit,
                        v.higher_is_better.value_or(false)};
    figure.context = {{"command", v.command.value_or("")}, {"environment", join(v.environment, " ")}};
    figure.sm_clock_mhz = v.usage.sm_clock_mhz;
    figures.push_back(with_value(figure, v.median, {v.median_low, v.median_high, v.min, v.max, v.runs}));
  }
  return figures;
}

Context context_of(const Run& run) {
  Context context;
  int gpus = 0;
  for (const Record& record : run.records) {
    const std::string kind = record.kind();
    if (kind == records::Environment::kKind) {
      add_facts(record, "",
                {"fullwarp", "system", "cpu", "cpu_isa", "threads", "host_memory_MiB", "device", "gpu",
                 "capability", "driver", "cuda_runtime", "torch", "input", "seed"},
                context);
    } else if (kind == records::Software::kKind) {
      add_facts(record, record.as<records::Software>().name + " ", {"version"}, context);
    } else if (kind == records::Gpu::kKind) {
      add_facts(record, fmt::format("GPU {} ", gpus++),
                {"name", "uuid", "memory_MiB", "multiprocessors", "max_sm_clock_MHz", "power_limit_W",
                 "mig_instances", "ecc", "pcie_width", "pcie_max_generation"},
                context);
    }
  }
  return context;
}

}  // namespace

StoredFigure figure_of(const records::Probe& probe) {
  std::vector<std::string> words{probe.name, probe.dtype.value_or("")};
  words.insert(words.end(), probe.devices.begin(), probe.devices.end());
  std::erase(words, "");
  const bool is_time = probe.unit == "µs";
  StoredFigure figure = timed({join(words, " "), probe.unit, !is_time}, probe.value, probe.timing);
  if (probe.method) figure.context["method"] = *probe.method;
  return figure;
}

std::vector<StoredFigure> figures_of(std::span<const Run> runs) {
  std::vector<StoredFigure> figures;
  std::set<std::string> taken;
  for (const Run& run : runs) {
    const Context machine = context_of(run);
    for (StoredFigure& figure : figures_in(run)) {
      figure.name = unique_name(figure.name, taken);
      figure.context.insert(machine.begin(), machine.end());
      figures.push_back(std::move(figure));
    }
  }
  return figures;
}

}  // namespace fullwarp::compare
