#include "compare/stored_figures.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <set>

#include "compare/warnings.hpp"
#include "core/records/attention.hpp"
#include "core/records/compare.hpp"
#include "core/records/load.hpp"
#include "core/records/share.hpp"
#include "core/records/verify.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace fullwarp::compare {
namespace {

/// The range of up to this many samples is about the square root of their count, in deviations.
constexpr std::int64_t kMostInRange = 10;

// The samples of one run share its clocks, its temperature and its places in memory and on the cores, so
// their spread does not show how far the next run may lie. These factors allow for that.
namespace between_runs {
/// A GPU's memory keeps its clock.
constexpr double kGpuMemory = 1.05;
/// A GPU's multiprocessors follow its power and temperature.
constexpr double kGpu = 1.15;
/// Ten seconds of samples have met most states of the host.
constexpr double kHostLong = 1.25;
constexpr double kHost = 1.6;
/// A tail of latencies, or samples that fit in a few of the scheduler's time slices.
constexpr double kHostBrief = 3;
}  // namespace between_runs

double between_host_runs(Seconds sampled) {
  if (sampled >= Seconds(10)) return between_runs::kHostLong;
  return sampled >= Milliseconds(50) ? between_runs::kHost : between_runs::kHostBrief;
}

/// A total over a second or more is itself an average, so only the change between runs limits it.
void treat_as_average(StoredFigure& figure) {
  constexpr double kPlenty = 100;
  figure.estimate.degrees_of_freedom = kPlenty;
}

/// What a record says of its samples: the 95% interval of their median, their range, and their number.
struct Spread {
  records::Number low, high, min, max;
  records::Count count;
};

/// The error of a median's logarithm: from its 95% interval, or else from the range of the samples.
measure::LogEstimate estimate_of(double value, const Spread& spread) {
  constexpr double kErrorsAcrossInterval = 2 * 1.96;
  // The fewest that the timer takes when it is left to choose.
  constexpr std::int64_t kAssumedCount = 10;
  const auto count = static_cast<double>(spread.count.value_or(kAssumedCount));
  const auto width = [](records::Number low, records::Number high) {
    return low && high && *low > 0 && *high >= *low ? std::optional(std::log(*high / *low)) : std::nullopt;
  };
  if (count < 2) return {std::log(value)};
  if (const auto interval = width(spread.low, spread.high))
    return {std::log(value), *interval / kErrorsAcrossInterval, count - 1};
  if (const auto range = width(spread.min, spread.max))
    return {std::log(value), measure::kMedianInefficiency * *range / std::min<double>(count, kMostInRange),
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
  const bool is_steady_gpu = timing.timer != "clock" && timing.timer != "events" &&
                             !has_warning(timing.warnings, records::warning::kThrottled) &&
                             !has_warning(timing.warnings, records::warning::kUnsettled);
  figure.between_runs = is_steady_gpu ? between_runs::kGpu : between_runs::kHost;
  return with_value(
      std::move(figure), value,
      {timing.median_low_ms, timing.median_high_ms, timing.min_ms, timing.max_ms, timing.intervals});
}

/// The defaults are left out, so that the name stays short.
std::string name_at(std::string name, const records::Shape& shape) {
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

Spread range_of(const std::vector<double>& values) {
  if (values.empty()) return {.count = 0};
  return {.min = std::ranges::min(values), .max = std::ranges::max(values), .count = std::ssize(values)};
}

/// A load's requests are not independent of each other, so its seconds serve as the samples.
Spread spread_over(const std::vector<records::Second>& seconds, const records::LoadKey& key,
                   records::Number records::Second::* member) {
  std::vector<double> values;
  for (const records::Second& second : seconds) {
    const double value = (second.*member).value_or(0);
    if (second.key == key && second.sent > 0 && value > 0) values.push_back(value);
  }
  return range_of(values);
}

/// A second in which nothing ended is part of the rate, but a ratio cannot have a zero. So the samples are
/// stretches of seconds, from the first reply to the last send.
Spread spread_of_rate(const std::vector<records::Second>& seconds, const records::LoadKey& key) {
  std::vector<double> done;
  std::size_t until_last_send = 0;
  for (const records::Second& second : seconds) {
    if (second.key != key || (done.empty() && second.done.value_or(0) == 0)) continue;
    done.push_back(static_cast<double>(second.done.value_or(0)));
    if (second.sent > 0) until_last_send = done.size();
  }
  std::vector<double> rates(std::min<std::size_t>(until_last_send, kMostInRange));
  for (std::size_t i = 0; i < rates.size(); ++i) {
    const std::size_t first = i * until_last_send / rates.size();
    const std::size_t end = (i + 1) * until_last_send / rates.size();
    rates[i] = measure::mean_of(std::span(done).subspan(first, end - first));
  }
  return range_of(rates);
}

constexpr const char* kPerSecond = "/s";

/// A load that missed only a bound on its times still has figures.
bool has_only_allowed_failures(const records::Summary& s) {
  if (s.passed != false || s.failed == 0) return true;
  const auto bounds_errors = [](const records::ObjectiveResult& result) { return result.unit == "%"; };
  return std::ranges::any_of(s.objectives, bounds_errors) &&
         std::ranges::all_of(s.objectives,
                             [&](const auto& result) { return result.met || !bounds_errors(result); });
}

void add_load_figures(const records::Summary& s, const std::vector<records::Second>& seconds,
                      std::vector<StoredFigure>& figures) {
  const std::string name = fmt::format("{}, {}", s.key.load.value_or("load"), s.schedule.value_or(""));
  const Context context{{"url", s.url.value_or("")},
                        {"model", s.model.value_or("")},
                        {"payload", s.payload.value_or("")},
                        {"max-in-flight", s.max_in_flight ? std::to_string(*s.max_in_flight) : "none"}};
  // Times that leave failures out say nothing of the server.
  const bool is_sound = has_only_allowed_failures(s);
  const auto add = [&](const char* what, const std::string& unit, const records::Number& value,
                       const Spread& spread) {
    StoredFigure figure{
        .name = name + ": " + what,
        .unit = unit,
        .higher_is_better = unit == kPerSecond,
        .between_runs = std::min(between_runs::kHost, between_host_runs(Seconds(s.elapsed_s.value_or(0)))),
        .context = context};
    if (s.client_limited == true) figure.warnings.emplace_back(records::warning::kClientLimited);
    figures.push_back(with_value(std::move(figure), is_sound ? value : std::nullopt, spread));
  };
  const records::Distribution latency = s.latency_ms.value_or(records::Distribution{});
  add("latency p50", "ms", latency.p50, spread_over(seconds, s.key, &records::Second::latency_p50_ms));
  add("latency p99", "ms", latency.p99, spread_over(seconds, s.key, &records::Second::latency_p99_ms));
  figures.back().between_runs = between_runs::kHostBrief;
  figures.back().has_too_few_values = latency.count && *latency.count < records::values_needed(0.99);
  // In an open loop the rate is what was asked for.
  if (!s.rate) add("requests", kPerSecond, s.achieved_rate, spread_of_rate(seconds, s.key));
  if (s.ttft_ms)
    add("first token p50", "ms", s.ttft_ms->p50,
        {.low = s.ttft_ms->p50_low, .high = s.ttft_ms->p50_high, .count = s.ttft_ms->count});
  if (s.tpot_ms)
    add("time a token p50", "ms", s.tpot_ms->p50,
        {.low = s.tpot_ms->p50_low, .high = s.tpot_ms->p50_high, .count = s.tpot_ms->count});
}

void add_link_figures(const Run& run, std::vector<StoredFigure>& figures) {
  for (const records::Benchmark& b : run.all<records::Benchmark>()) {
    // Attention's only repeat two of its measurements. Link's come once for each baseline.
    if (b.backend != records::Benchmark::kLink || (!figures.empty() && figures.back().name == b.name))
      continue;
    // A record that does not say gets the survey's count, the lowest usual one. Only one round has no range.
    constexpr std::int64_t kSurveyRounds = 3;
    const std::int64_t rounds = b.rounds.value_or(b.min_ms == b.max_ms ? 1 : kSurveyRounds);
    figures.push_back(
        with_value({b.name, "ms"}, b.operation_ms, {.min = b.min_ms, .max = b.max_ms, .count = rounds}));
    figures.back().between_runs =
        between_host_runs(Milliseconds(b.median_ms.value_or(0) * static_cast<double>(rounds)));
  }
}

void add_attention_figures(const Run& run, std::vector<StoredFigure>& figures) {
  std::set<std::string> wrong_outputs;
  for (const records::OutputCheck& check : run.all<records::OutputCheck>()) {
    if (check.status == records::status::kFail) wrong_outputs.insert(name_at(check.backend, check.shape));
  }
  for (const records::Measurement& m : run.all<records::Measurement>()) {
    const std::string name = name_at(m.backend, m.shape);
    StoredFigure& figure = figures.emplace_back(
        timed({name, "ms"}, wrong_outputs.contains(name) ? std::nullopt : m.timing.median_ms, m.timing));
    figure.origin = name_at("attention", m.shape);
    if (m.shape.scale) figure.context["scale"] = fmt::format("{:g}", *m.shape.scale);
    if (m.kernel) figure.context["kernel"] = *m.kernel;
  }
  for (const records::Case& failed : run.all<records::Case>()) {
    const std::string name = name_at("attention", failed.shape);
    figures.push_back({.name = name, .origin = name, .is_whole_origin = true});
  }
}

double between_runs_of(const records::Variant& v) {
  // A CUDA context takes more; a desktop's own use wanders by less.
  constexpr double kLeastGpuUseMib = 32;
  const bool is_printed = v.metric != records::kWallTime;
  // What a program prints leaves its own start out. One that never moves is no timing at all.
  if (is_printed && (v.usage.peak_gpu_mib >= kLeastGpuUseMib || v.min == v.max)) return between_runs::kGpu;
  const Milliseconds sampled(v.usage.wall_ms.value_or(0) * static_cast<double>(v.runs.value_or(0)));
  return std::min(between_runs::kHost, between_host_runs(sampled));
}

void add_variant_figures(const Run& run, std::vector<StoredFigure>& figures) {
  for (const records::Variant& v : run.all<records::Variant>()) {
    if (v.status == records::status::kSkip) continue;
    StoredFigure figure{
        .name = v.metric ? v.name + ", " + *v.metric : v.name,
        .unit = v.unit,
        .higher_is_better = v.higher_is_better.value_or(false),
        .between_runs = between_runs_of(v),
        .context = {{"command", v.command.value_or("")}, {"environment", join(v.environment, " ")}},
        .sm_clock_mhz = v.usage.sm_clock_mhz,
        .origin = "variant " + v.name,
        .is_whole_origin = !v.metric && !v.median};
    if (v.usage.other_processes > 0) figure.warnings.emplace_back(records::warning::kShared);
    figures.push_back(with_value(figure, v.median, {v.median_low, v.median_high, v.min, v.max, v.runs}));
  }
}

std::vector<StoredFigure> figures_in(const Run& run) {
  std::vector<StoredFigure> figures;
  for (const records::Probe& probe : run.all<records::Probe>()) {
    // Its value is how much memory was free to test, and no speed.
    if (probe.name == records::Probe::kMemoryPattern) continue;
    figures.push_back(figure_of(probe));
    if (probe.name == records::Probe::kSustainedLoad) treat_as_average(figures.back());
  }
  add_attention_figures(run, figures);
  add_variant_figures(run, figures);
  // The rest do not look for other programs, so what these saw stands for them too.
  const std::size_t watched = figures.size();
  const bool is_shared = std::ranges::any_of(figures, &StoredFigure::is_disturbed);
  add_link_figures(run, figures);
  const std::vector<records::Second> seconds = run.all<records::Second>();
  for (const records::Summary& summary : run.all<records::Summary>())
    add_load_figures(summary, seconds, figures);
  for (const records::Batch& batch : run.all<records::Batch>()) {
    // A resumed batch has no time of its own, which is no failure.
    if (batch.remainder_s) continue;
    // One in which a job failed did less work.
    const bool is_whole = batch.failed == 0 && batch.cancelled == 0;
    figures.push_back(with_value({batch.run ? "batch as " + *batch.run : "batch", "s"},
                                 is_whole ? batch.makespan_s : std::nullopt, {.count = 1}));
    figures.back().context = {{"policy", batch.policy}, {"jobs", std::to_string(batch.ok.value_or(0))}};
    figures.back().between_runs = between_runs::kHost;
    if (batch.makespan_s >= 1) treat_as_average(figures.back());
  }
  for (StoredFigure& figure : std::span(figures).subspan(watched)) {
    if (is_shared) figure.warnings.emplace_back(records::warning::kShared);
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

bool StoredFigure::is_disturbed() const {
  return has_warning(warnings, records::warning::kShared) ||
         has_warning(warnings, records::warning::kClientLimited);
}

StoredFigure figure_of(const records::Probe& probe) {
  std::vector<std::string> words{probe.name, probe.dtype.value_or("")};
  words.insert(words.end(), probe.devices.begin(), probe.devices.end());
  std::erase(words, "");
  const bool is_time = probe.unit == "µs";
  StoredFigure figure = timed({join(words, " "), probe.unit, !is_time},
                              probe.data_ok == false ? std::nullopt : probe.value, probe.timing);
  if (probe.name == records::Probe::kMemoryBandwidth && figure.between_runs == between_runs::kGpu)
    figure.between_runs = between_runs::kGpuMemory;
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
