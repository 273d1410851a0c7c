#include "load/run/step.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <future>
#include <list>
#include <thread>

#include "base/files.hpp"
#include "base/interrupt.hpp"
#include "fullwarp/core/error.hpp"
#include "load/plan/preparation.hpp"
#include "load/plan/secrets.hpp"
#include "load/run/drive.hpp"
#include "load/run/telemetry.hpp"

namespace fullwarp::load {
namespace {

std::string prefix_of(const records::Text& load) { return load ? *load + ": " : ""; }

/// Not getrusage's figure, which starts at that of the parent process.
std::optional<double> own_peak_mib() {
  const std::string status = read_system_file("/proc/self/status").value_or("");
  const std::size_t line = status.find("VmHWM:");
  return line == std::string::npos ? std::nullopt
                                   : std::optional(std::strtod(&status[line + 6], nullptr) / 1024);
}

void announce(const Sender& sender, const Schedule& schedule, const Progress& notice) {
  const Workload& workload = sender.workload();
  const std::string prefix = prefix_of(workload.spec.name);
  const std::optional<double> needed = sender.needed_bytes_per_s();
  notice(fmt::format("{}{} to {}; a request is {}{}", prefix, schedule.description, workload.spec.url.shown(),
                     format_bytes(static_cast<std::size_t>(workload.mean_bytes())),
                     needed ? ", so the load needs " + format_bandwidth(*needed) : ""));
  const std::optional<Interface>& link = sender.interface();
  if (link && needed > link->bytes_per_s)
    notice(fmt::format("{}{} carries only {}. {}", prefix, link->name, format_bandwidth(link->bytes_per_s),
                       kLinkRemedy));
}

void connect(Sender& sender, const Progress& notice) {
  std::optional<Fault> fault = sender.warm_up();
  if (!fault) return;
  const Spec& spec = sender.workload().spec;
  fault->detail = safe_complaint(fault->detail, spec);
  // No wait would mend it.
  if (fault->cause == Fault::kTls) throw InvalidInput(fmt::format("{}: {}", spec.url.shown(), fault->detail));
  notice(fmt::format("cannot connect to {} ({}); each request will try again", spec.url.shown(),
                     describe(*fault)));
}

/// Writes what the sending thread has handed over.
class Scribe {
 public:
  Scribe(Outlet& outlet, Recorder& recorder, const Progress& progress)
      : outlet_(outlet), recorder_(recorder), progress_(progress) {}
  Scribe(const Scribe&) = delete;
  Scribe& operator=(const Scribe&) = delete;

  void write() {
    outlet_.take(batch_);
    for (const records::Request& request : batch_.requests) {
      append_line(request, lines_);
      if (lines_.size() < 64 * kKiB && &request != &batch_.requests.back()) continue;
      recorder_.stream_lines(lines_);
      lines_.clear();
    }
    for (const records::Second& second : batch_.seconds) {
      recorder_.add(second);
      const char* tail = records::shows_p99(second) ? ", p99 " : ", max ";
      progress_(fmt::format(
          "{}second {}: sent {} of {}, done {}, failed {}, in flight {}{}", prefix_of(second.key.load),
          second.second, second.sent.value_or(0), second.scheduled.value_or(0), second.done.value_or(0),
          second.failed.value_or(0), second.in_flight.value_or(0),
          second.latency_p99_ms ? tail + format_duration(Milliseconds(*second.latency_p99_ms)) : ""));
    }
    // One reading, though several seconds may have come at once.
    if (batch_.seconds.empty() || batch_.seconds.back().second <= last_read_) return;
    last_read_ = batch_.seconds.back().second;
    telemetry_.record(batch_.seconds.back(), recorder_);
  }

 private:
  Outlet& outlet_;
  Recorder& recorder_;
  const Progress& progress_;
  GpuTelemetry telemetry_;
  Outlet::Batch batch_;
  std::string lines_;
  std::int64_t last_read_ = -1;
};

}  // namespace

std::vector<records::Summary> run_step(std::span<Workload> workloads, std::span<const Schedule> schedules,
                                       records::Count step, Recorder& recorder, const Voices& voices) {
  Loop loop;
  const Team* team = voices.team;
  Outlet outlet(team != nullptr ? team->wants_requests : recorder.has_files());
  Scribe scribe(outlet, recorder, voices.progress);
  std::list<Sender> senders;
  // No connection is to sit idle while another client still prepares.
  if (team != nullptr) team->meet();
  for (std::size_t i = 0; i < workloads.size(); ++i) {
    Sender& sender = senders.emplace_back(loop, workloads[i], schedules[i],
                                          records::LoadKey{workloads[i].spec.name, step}, outlet);
    connect(sender, voices.notice);
    announce(sender, schedules[i], voices.notice);
  }

  const std::optional<Instant> start = team != nullptr ? std::optional(team->meet()) : std::nullopt;
  std::packaged_task<void(std::stop_token)> task(
      [&](const std::stop_token& stop) { drive(loop, senders, start, stop); });
  std::future<void> done = task.get_future();
  {
    const std::jthread thread(std::move(task));
    try {
      // Short batches, in case the two threads share a core.
      while (done.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready) scribe.write();
    } catch (...) {
      // The thread is about to be joined, and must not be left waiting for room.
      outlet.abandon();
      throw;
    }
  }
  // Its queue is about to be filled from this thread, which cannot also wait for room in it.
  outlet.abandon();
  // Should the sending thread have failed, what it had counted is still summed up.
  for (Sender& sender : senders) sender.interrupt(Clock::now());
  scribe.write();

  std::vector<records::Summary> summaries;
  for (const Sender& sender : senders) {
    records::Summary& summary = summaries.emplace_back(sender.summarise());
    summary.client_peak_mib = own_peak_mib();
    if (team != nullptr) recorder.stream(sender.part());
    recorder.add(summary);
  }
  done.get();
  stop_if_interrupted();
  return summaries;
}

}  // namespace fullwarp::load
