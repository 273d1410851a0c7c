#include "compare/shell_executor.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/shell.hpp"
#include "compare/shell_start.hpp"
#include "device/gpu/visible_cards.hpp"
#include "fullwarp/core/error.hpp"
#include "measure/gpu_monitor.hpp"

namespace fullwarp::compare {
namespace {

std::optional<int> processes_on(const std::vector<gpu::nvml::Card>& cards) {
  std::optional<int> sum;
  for (const gpu::nvml::Card& card : cards) {
    if (const std::optional<int> count = card.processes()) sum = sum.value_or(0) + *count;
  }
  return sum;
}

void add_gpu_use(const measure::GpuUse& use, int own_processes, Execution& trial) {
  if (use.earlier_processes)
    trial.usage.other_processes = std::max(0, *use.earlier_processes - own_processes);
  trial.usage.peak_gpu_mib = use.peak_mib;
  trial.usage.energy_j = use.energy_j;
  trial.usage.sm_clock_mhz = use.sm_clock_mhz;
  trial.usage.power_w = use.power_w;
  trial.usage.temperature_c = use.temperature_c;
  trial.usage.throttle_reasons = use.throttle_reasons;
  trial.throttled = use.throttled;
}

}  // namespace

ShellExecutor::ShellExecutor(const std::vector<Variant>& variants, MetricReader* reader,
                             std::optional<Seconds> timeout)
    : reader_(reader), timeout_(timeout) {
  const std::vector<gpu::nvml::Card> cards = gpu::nvml::list_cards().cards;
  for (const Variant& variant : variants) {
    Target& target = targets_.emplace_back(variant);
    for (const gpu::VisibleCard& visible : gpu::visible_cards(cards, variant.environment)) {
      const auto memory = target.cards.emplace_back(cards[visible.index]).memory();
      target.idle_bytes.push_back(memory ? std::optional(memory->used_bytes) : std::nullopt);
    }
  }
}

Launch ShellExecutor::launch_of(const std::string& command, const Variant& variant) const {
  return {.words = shell_words(command), .environment = variant.environment, .timeout = timeout_};
}

std::optional<ExecutionError> ShellExecutor::run_helper(const char* role, const std::string& command,
                                                        const Variant& variant) {
  if (command.empty()) return std::nullopt;
  std::vector<int> before;
  before.reserve(targets_.size());
  for (const Target& target : targets_) before.push_back(processes_on(target.cards).value_or(0));
  Launch launch = launch_of(command, variant);
  launch.may_leave_processes = true;
  const Ending ending = supervisor_.run(launch);
  for (std::size_t i = 0; i < targets_.size(); ++i) {
    int& own = targets_[i].own_processes;
    own = std::max(0, own + processes_on(targets_[i].cards).value_or(0) - before[i]);
  }
  if (!ending.failure) return std::nullopt;
  return ExecutionError{fmt::format("had a {} command that {}", role, *ending.failure), ending.error_tail};
}

std::optional<ExecutionError> ShellExecutor::set_up(std::size_t variant) {
  const Variant& chosen = targets_.at(variant).variant;
  const auto [setup, is_new] = setups_.try_emplace({chosen.setup, chosen.environment});
  if (is_new) setup->second = run_helper("setup", chosen.setup, chosen);
  return setup->second;
}

std::optional<ExecutionError> ShellExecutor::clean_up(std::size_t variant) {
  const Variant& chosen = targets_.at(variant).variant;
  const bool is_new = cleanups_.emplace(chosen.cleanup, chosen.environment).second;
  return is_new ? run_helper("cleanup", chosen.cleanup, chosen) : std::nullopt;
}

Execution ShellExecutor::run(std::size_t variant) {
  Target& target = targets_.at(variant);
  if (auto fault = run_helper("prepare", target.variant.prepare, target.variant)) return {std::move(fault)};

  Launch launch = launch_of(target.variant.command, target.variant);
  const ShellStart shell_start;
  shell_start.add_timestamp(launch.words);
  if (reader_ != nullptr) {
    reader_->start();
    launch.on_output = [&](std::string_view bytes) { reader_->feed(MetricReader::Source::output, bytes); };
    launch.on_errors = [&](std::string_view bytes) { reader_->feed(MetricReader::Source::errors, bytes); };
  }
  Execution trial;
  std::optional<measure::GpuMonitor> watch;
  if (target.worth_watching && !target.cards.empty()) watch.emplace(target.cards, target.idle_bytes);
  const Ending ending = supervisor_.run(launch);
  if (watch) add_gpu_use(watch->finish(), target.own_processes, trial);
  // A shorter run would get no reading, and only pay for the watch.
  target.worth_watching = ending.wall >= measure::GpuMonitor::kPeriod;
  if (ending.failure) return {ExecutionError{*ending.failure, ending.error_tail}};

  trial.shell_start = shell_start.duration(ending);
  const double wall_ms = Milliseconds(ending.wall - trial.shell_start).count();
  trial.usage.wall_ms = wall_ms;
  trial.left_jobs = ending.left_jobs;
  if (ending.peak_bytes) trial.usage.peak_host_mib = to_mib(*ending.peak_bytes);
  try {
    trial.figures =
        reader_ != nullptr ? reader_->finish() : std::vector<Figure>{{records::kWallTime, "ms", wall_ms}};
    for (const Figure& figure : trial.figures) {
      if (figure.value <= 0)
        throw InvalidInput(fmt::format("printed {}, but a ratio needs figures above zero", figure.value));
    }
  } catch (const InvalidInput& error) {
    return {ExecutionError{error.what(), ending.error_tail}};
  }
  return trial;
}

}  // namespace fullwarp::compare
