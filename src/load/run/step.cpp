#include "load/run/step.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <future>
#include <list>
#include <thread>

#include "base/files.hpp"
#include "base/interrupt.hpp"
#include "load/plan/server_errors.hpp"
#include "load/run/send_loop.hpp"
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
  const PreparedLoad& prepared = sender.prepared();
  const std::string prefix = prefix_of(prepared.spec.name);
  const std::optional<double> needed = sender.needed_bytes_per_s();
  notice(fmt::format("{}{} to {}; a request is {}{}", prefix, schedule.description, prepared.spec.url.shown(),
                     format_bytes(static_cast<std::size_t>(prepared.mean_bytes())),
                     needed ? ", so the load needs " + format_bandwidth(*needed) : ""));
  const std::optional<Interface>& link = sender.interface();
  if (link && needed > link->bytes_per_s)
    notice(fmt::format("{}{} carries only {}. {}", prefix, link->name, format_bandwidth(link->bytes_per_s),
                       kLinkRemedy));
}

void connect(Sender& sender, const Progress& notice) {
  const std::optional<RequestError> raw = sender.warm_up();
  if (!raw) return;
  const Spec& spec = sender.prepared().spec;
  const RequestError failure = checked_for_display(*raw, spec);
  notice(explain_server_error(failure, spec.url).value_or(describe(failure)) +
         ". Each request will try to connect again");
}

/// Writes what the sending thread has handed over.
class QueueWriter {
 public:
  QueueWriter(RecordQueue& queue, Recorder& recorder, const Progress& progress)
      : records_(queue), recorder_(recorder), progress_(progress) {}
  QueueWriter(const QueueWriter&) = delete;
  QueueWriter& operator=(const QueueWriter&) = delete;

  void write() {
    records_.take(batch_);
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
  RecordQueue& records_;
  Recorder& recorder_;
  const Progress& progress_;
  GpuTelemetry telemetry_;
  RecordQueue::Contents batch_;
  std::string lines_;
  std::int64_t last_read_ = -1;
};

}  // namespace

std::vector<records::Summary> run_step(std::span<PreparedLoad> loads, std::span<const Schedule> schedules,
                                       records::Count step, Recorder& recorder, const RunHooks& hooks) {
  Loop loop;
  const ClientGroup* group = hooks.group;
  RecordQueue queue(group != nullptr ? group->wants_requests : recorder.has_files());
  QueueWriter writer(queue, recorder, hooks.progress);
  std::list<Sender> senders;
  // No connection is to sit idle while another client still prepares.
  if (group != nullptr) group->wait_at_barrier();
  for (std::size_t i = 0; i < loads.size(); ++i) {
    Sender& sender =
        senders.emplace_back(loop, loads[i], schedules[i], records::LoadKey{loads[i].spec.name, step}, queue);
    connect(sender, hooks.notice);
    announce(sender, schedules[i], hooks.notice);
  }

  const std::optional<Instant> start =
      group != nullptr ? std::optional(group->wait_at_barrier()) : std::nullopt;
  std::packaged_task<void(std::stop_token)> task(
      [&](const std::stop_token& stop) { run_send_loop(loop, senders, start, stop); });
  std::future<void> done = task.get_future();
  {
    const std::jthread thread(std::move(task));
    try {
      // Short batches, in case the two threads share a core.
      while (done.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready) writer.write();
    } catch (...) {
      // The thread is about to be joined, and must not be left waiting for room.
      queue.abandon();
      throw;
    }
  }
  // Its queue is about to be filled from this thread, which cannot also wait for room in it.
  queue.abandon();
  // Should the sending thread have failed, what it had counted is still summed up.
  for (Sender& sender : senders) sender.interrupt(Clock::now());
  writer.write();

  std::vector<records::Summary> summaries;
  for (const Sender& sender : senders) {
    records::Summary& summary = summaries.emplace_back(sender.summarise());
    summary.client_peak_mib = own_peak_mib();
    if (group != nullptr) recorder.stream(sender.histograms());
    recorder.add(summary);
  }
  done.get();
  stop_if_interrupted();
  return summaries;
}

}  // namespace fullwarp::load
