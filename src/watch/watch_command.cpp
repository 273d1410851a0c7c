#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <set>
#include <thread>

#include "base/child_process.hpp"
#include "base/failure.hpp"
#include "base/file_lock.hpp"
#include "base/interrupt.hpp"
#include "base/shell.hpp"
#include "base/text.hpp"
#include "command/console.hpp"
#include "command/outputs.hpp"
#include "device/cpu/user_folders.hpp"
#include "measure/environment.hpp"
#include "verify/prometheus.hpp"
#include "verify/verify.hpp"
#include "watch/feature.hpp"
#include "watch/metrics_endpoint.hpp"
#include "watch/watcher.hpp"

namespace fullwarp::watch {
namespace {

namespace fs = std::filesystem;

constexpr Seconds kSampleInterval{30};
constexpr Seconds kProbeInterval = std::chrono::hours(24);

struct WatchFlags {
  std::optional<std::string> listen, prometheus, on_change, history;
  std::optional<Seconds> every;
  std::vector<std::string> rules;
  bool once = false, accept = false, no_probes = false;
  command::OutputFlags outputs;
};

/// Its presence asks the running `watch`, or the next, to make a new start.
fs::path accept_request_of(const fs::path& history) { return history.native() + ".accept"; }

void call_hook(const std::string& line, const records::Change& change) {
  constexpr Seconds kLimit{60};
  const records::Finding& finding = change.finding;
  const Variables variables{{"FULLWARP_CHECK", finding.id},
                            {"FULLWARP_STATUS", finding.status},
                            {"FULLWARP_PREVIOUS_STATUS", change.previous_status},
                            {"FULLWARP_GPU", join(finding.devices, ",")},
                            {"FULLWARP_MESSAGE", printable(finding.message.value_or(""))},
                            {"FULLWARP_REMEDY", printable(finding.remedy.value_or(""))}};
  CapturedOutput done;
  if (const auto failure = attempt([&] {
        done = run_uninterrupted(shell_words(line), variables, Record::of(change).line() + "\n", kLimit);
      }))
    done.errors = failure->reason;
  if (!done.succeeded)
    command::log(fmt::format("--on-change failed or took over a minute, for {}. {}", finding.id,
                             last_lines(done.errors, 1)));
}

std::string describe(const records::Change& change) {
  const records::Finding& finding = change.finding;
  return fmt::format("{}: {}{}: {}{}", finding.status, finding.id,
                     finding.devices.empty() ? "" : " on " + join(finding.devices, ", "),
                     finding.message.value_or(""),
                     finding.remedy && is_problem(finding) ? " " + *finding.remedy : "");
}

void pause(Seconds time) {
  for (const double end_s = monotonic_seconds() + time.count(); monotonic_seconds() < end_s;
       stop_if_interrupted())
    std::this_thread::sleep_for(std::min(Seconds(end_s - monotonic_seconds()), Seconds(0.5)));
}

class WatchLoop {
 public:
  WatchLoop(const WatchFlags& flags, fs::path path, Watcher& watcher, MetricsEndpoint* endpoint)
      : flags_(&flags), path_(std::move(path)), watcher_(&watcher), endpoint_(endpoint) {}

  /// False if a file could not be written.
  bool run_once() {
    const Seconds soon = std::min(Seconds(1), interval());
    check(false);
    // A problem that has shown only once may be a passing reading.
    if (watcher_->wants_another_sample()) pause(soon);
    check(true);
    return failures_.empty();
  }

  [[noreturn]] void run_until_interrupted() {
    for (bool was_early = false;;) {
      check(false);
      was_early = !was_early && watcher_->wants_another_sample();
      pause(was_early ? std::min(Seconds(1), interval()) : interval());
    }
  }

 private:
  [[nodiscard]] Seconds interval() const {
    return std::min(kSampleInterval, flags_->every.value_or(kSampleInterval));
  }

  /// A full disk must not end the alerts. Each failure is told once.
  bool try_to_write(const std::string& what, const std::function<void()>& write) {
    const std::optional<Failure> failure = attempt(write);
    if (!failure) failures_.erase(what);
    if (failure && failures_.insert(what).second) command::log(failure->reason);
    return !failure;
  }

  void check(bool is_final) {
    std::error_code ignored;
    const bool accepts = fs::exists(accept_request_of(path_), ignored);
    if (accepts)
      command::log(watcher_->accept() ? "the machine's present state is the new baseline"
                                      : "the baseline stays as it was, since no GPU can be seen");
    has_news_ = watcher_->check(is_final) || has_news_ || accepts || is_final;
    const History& history = watcher_->history();
    if (has_news_) has_news_ = !try_to_write("history", [&] { history.write(path_); });
    if (accepts) fs::remove(accept_request_of(path_), ignored);
    if (endpoint_ == nullptr && !flags_->prometheus) return;
    const std::string metrics = verify::to_prometheus(history.machine, history.findings);
    if (endpoint_ != nullptr) endpoint_->publish(metrics);
    if (flags_->prometheus && (is_final || !flags_->once))
      try_to_write("metrics", [&] { write_file(*flags_->prometheus, metrics); });
  }

  const WatchFlags* flags_;
  fs::path path_;
  Watcher* watcher_;
  MetricsEndpoint* endpoint_;
  bool has_news_ = true;
  std::set<std::string> failures_;
};

void record_state(const History& history, Recorder& recorder) {
  verify::record_parts(history.machine, recorder);
  for (const records::Probe& probe : history.machine.probes) recorder.add(probe);
  for (const records::Finding& finding : history.findings) recorder.add(finding);
}

fs::path history_path(const WatchFlags& flags) {
  if (flags.history == "-" || flags.prometheus == "-")
    throw InvalidInput("--history and --prometheus each need a file");
  if (flags.history) return *flags.history;
  make_folder(state_folder() / "watch");
  return state_folder() / "watch" / (host_file_name() + ".jsonl");
}

void tell(const records::Change& change, const WatchFlags& flags, Recorder& recorder) {
  if (!flags.once) command::log(describe(change));
  // Over a year they would fill the memory.
  flags.once ? recorder.add(change) : recorder.stream(change);
}

int run_watch(WatchFlags flags, const command::Invocation& invocation) {
  const fs::path path = history_path(flags);
  flags.outputs.check(flags.rules, {flags.prometheus, path.native()});
  if (flags.prometheus) verify::require_prometheus_file(*flags.prometheus);
  if (flags.every && *flags.every < Seconds(0.1)) throw InvalidInput("--every must be at least 100ms");
  verify::Rules rules = verify::Rules::load(flags.rules);
  const std::optional<Descriptor> lock = try_lock(path.native() + ".lock");
  History history = History::read(path, invocation.catalog);
  if (flags.accept) write_file(accept_request_of(path), "");
  if (!lock && flags.accept) {
    command::log("the running `watch` will take the machine's state as its baseline within a minute");
    return command::kDone;
  }
  if (!lock)
    throw InvalidInput(fmt::format("another `watch` is running. To see what it has found: fullwarp report {}",
                                   shell_line(std::array{path.native()})));
  flags.once = flags.once || flags.accept;
  std::optional<MetricsEndpoint> endpoint;
  if (flags.listen) endpoint.emplace(*flags.listen);

  return command::judge_and_show(invocation.catalog, flags.outputs.destinations(), [&](Recorder& recorder) {
    history.machine.environment = measure::describe_host_without_driver(invocation.command_line());
    recorder.add(history.machine.environment);
    const auto on_change = [&](const records::Change& change) { tell(change, flags, recorder); };
    Watcher watcher(
        std::move(history),
        {{invocation.executable},
         std::move(rules),
         flags.no_probes ? std::nullopt : std::optional(flags.every.value_or(kProbeInterval)),
         on_change,
         flags.on_change ? std::bind_front(call_hook, *flags.on_change) : decltype(WatchOptions::hook)(),
         command::log});
    command::log(fmt::format("the history is in {}{}", path.native(),
                             endpoint ? ", and the metrics at " + endpoint->url() : ""));
    WatchLoop loop(flags, path, watcher, endpoint ? &*endpoint : nullptr);
    if (!flags.once) loop.run_until_interrupted();
    const bool has_written = loop.run_once();
    record_state(watcher.history(), recorder);
    if (!has_written) throw Error("a file could not be written");
    return true;
  });
}

command::Action declare_watch(command::Flags flags) {
  const auto options = std::make_shared<WatchFlags>();
  flags.option("--on-change", "COMMAND",
               "Run this line of shell for each change, with the finding as JSON on its input",
               [options](const std::string& text) { options->on_change = text; });
  flags.option("--listen", "ADDRESS", "Serve Prometheus's /metrics; a port alone is on loopback",
               [options](const std::string& text) { options->listen = text; });
  flags.path("--prometheus", "FILE", "Keep the metrics in a file, for node_exporter", options->prometheus);
  flags.time_limit("--every", "How often to probe an idle GPU (default: 24h)", options->every);
  flags.toggle("--no-probes", "Only read the driver, and never use a GPU", options->no_probes);
  flags.toggle("--once", "Check once, and exit with 1 if anything fails", options->once);
  flags.toggle("--accept", "Make the machine's present state the baseline, and exit", options->accept);
  flags.excludes("--listen", {"--once", "--accept"});
  flags.path("--history", "FILE", "Where to keep the history (default: in your state folder)",
             options->history);
  flags.repeated("--rules", "FILE", "Add rules of your own, as for verify",
                 [options](const std::string& path) { options->rules.push_back(path); });
  options->outputs.declare(flags);
  return [options](const command::Invocation& invocation) { return run_watch(*options, invocation); };
}

}  // namespace

command::Feature feature() {
  return {.commands = {{"watch", "Keep checking this machine, and say when it degrades",
                        "fullwarp watch --listen 9835 --on-change 'mail -s \"GPU: $FULLWARP_CHECK\" root'",
                        declare_watch},
                       command::helper_command<serve_samples>(kSamplerCommand)},
          .results = results_provider()};
}

}  // namespace fullwarp::watch
