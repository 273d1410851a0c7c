#include "jobs/profile/timeline_file.hpp"

#include <fmt/core.h>

#include <cstring>
#include <map>
#include <utility>

#include "base/json_string.hpp"
#include "base/units.hpp"
#include "jobs/profile/trace_summary.hpp"

namespace fullwarp::jobs {
namespace {

std::vector<TraceEvent> read_events(const std::filesystem::path& path) {
  std::error_code missing;
  if (!std::filesystem::exists(path, missing)) return {};
  File file = File::open(path);
  std::vector<TraceEvent> events(file.size().value_or(0) / sizeof(TraceEvent));
  events.resize(file.read(events.data(), events.size() * sizeof(TraceEvent)) / sizeof(TraceEvent));
  return events;
}

}  // namespace

TimelineFile::TimelineFile(const std::filesystem::path& path)
    : file_(path), unwritten_(R"({"displayTimeUnit":"ns","traceEvents":[)") {}

void TimelineFile::write(const std::string& event) {
  unwritten_.append(std::exchange(is_empty_, false) ? "\n" : ",\n").append(event);
  if (unwritten_.size() > kMiB) file_.write(std::exchange(unwritten_, {}));
}

bool TimelineFile::add(const std::string& job, double start_s, double end_s,
                       std::span<const ProcessTrace> traces) {
  const int process = ++jobs_;
  const double origin_s = origin_s_.emplace(origin_s_.value_or(start_s));
  const auto new_track = [&](const std::string& name) {
    write(fmt::format(R"({{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":{}}}}})", process,
                      ++tracks_, json_string(name)));
    return tracks_;
  };
  const auto add_span = [&](const std::string& name, int track, double from_s, double seconds) {
    write(fmt::format(R"({{"ph":"X","name":{},"pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}}})", name, process,
                      track, (from_s - origin_s) * 1e6, seconds * 1e6));
  };
  write(fmt::format(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})", process,
                    json_string(job)));
  add_span(json_string(job), new_track("job"), start_s, end_s - start_s);

  bool is_whole = true;
  for (const ProcessTrace& one : traces) {
    // Templates make names of thousands of letters, and each event repeats its name.
    constexpr std::size_t kLongestName = 120;
    std::vector<std::string> names;
    names.reserve(one.trace.kernels.size());
    for (const KernelTotal& kernel : one.trace.kernels)
      names.push_back(json_string(readable_name(kernel.name).substr(0, kLongestName)));
    const std::vector<TraceEvent> events = read_events(one.events);
    is_whole = is_whole && std::ssize(events) < agent::kMostEvents;
    std::map<std::uint32_t, int> track_of_stream;
    for (const TraceEvent& event : events) {
      int& track = track_of_stream[event.stream];
      if (track == 0) track = new_track(fmt::format("process {}, stream {}", one.pid, event.stream));
      const char* unnamed = event.kernel == TraceEvent::kCopy ? R"("copy")" : R"("kernel")";
      add_span(event.kernel < names.size() ? names[event.kernel] : unnamed, track,
               static_cast<double>(event.start_ns) * 1e-9,
               static_cast<double>(event.end_ns - event.start_ns) * 1e-9);
    }
  }
  return is_whole;
}

void TimelineFile::commit() {
  file_.write(unwritten_ + "\n]}\n");
  file_.commit();
}

}  // namespace fullwarp::jobs
