#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/device_name.hpp"
#include "base/record.hpp"
#include "bindings/workload.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/device.hpp"
#include "fullwarp/core/error.hpp"
#include "measure/active_device.hpp"
#include "measure/environment.hpp"
#include "measure/gpu_stopwatch.hpp"
#include "measure/timer.hpp"
#include "measure/verdict.hpp"

namespace fullwarp::python {
namespace {

/// A callable written in C would otherwise never let Ctrl-C through.
measure::Workload interruptible(const nb::object& source) {
  return workload_from(source, [](const auto& work) {
    work();
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

/// A JSON object with the fields of a `measurement` record, and the seconds a call in each round.
using Timed = std::pair<std::string, std::vector<double>>;

std::vector<Timed> time_workloads(const std::vector<nb::object>& sources, const std::string& device_name,
                                  std::uintptr_t stream, std::optional<int> warmup,
                                  std::optional<int> repeats, std::optional<int> intervals,
                                  const std::string& cache, double max_seconds) {
  const measure::Protocol protocol{warmup, repeats, intervals, measure::parse_cache(cache),
                                   Seconds(max_seconds)};
  const measure::ActiveDevice active(parse_device(device_name));
  std::vector<measure::Workload> workloads;
  workloads.reserve(sources.size());
  for (const nb::object& source : sources) workloads.push_back(interruptible(source));

  std::vector<Timed> timings;
  for (const auto& outcome :
       measure::time_in_turns(workloads, active.device(), stream_from(stream), protocol)) {
    if (const auto* failure = std::get_if<Failure>(&outcome)) throw Error(failure->reason);
    const auto& timing = std::get<records::Timing>(outcome);
    timings.emplace_back(Record::of(timing).line(), timing.rounds_s);
  }
  return timings;
}

/// The fields of `fullwarp.Verdict`.
nb::tuple judge(const std::vector<double>& a, const std::vector<double>& b, int verdicts, double margin) {
  const measure::Verdict verdict =
      measure::judge(measure::paired_ratio(a, b), {.margin = margin, .verdicts = verdicts});
  const std::string result = name_of(verdict.result);
  if (!verdict.interval) return nb::make_tuple(result, verdict.ratio, nb::none(), nb::none());
  return nb::make_tuple(result, verdict.ratio, verdict.interval->low, verdict.interval->high);
}

bool uses_stream([[maybe_unused]] const nb::object& source, const std::string& device_name,
                 [[maybe_unused]] std::uintptr_t stream) {
  const measure::ActiveDevice active(parse_device(device_name));
  if constexpr (gpu::kBuiltWithCuda) return measure::uses_stream(interruptible(source), stream_from(stream));
  return false;
}

std::string environment(const std::string& device_name) {
  return Record::of(measure::describe_environment(parse_device(device_name), 0, "")).line();
}

}  // namespace

void bind_timing(nb::module_& module) {
  module.def("time_workloads", &time_workloads, nb::arg("workloads"), nb::arg("device"), nb::arg("stream"),
             nb::arg("warmup").none(), nb::arg("repeats").none(), nb::arg("intervals").none(),
             nb::arg("cache"), nb::arg("max_seconds"));
  module.def("uses_stream", &uses_stream, nb::arg("workload"), nb::arg("device"), nb::arg("stream"));
  module.def("judge", &judge, nb::arg("a"), nb::arg("b"), nb::arg("verdicts"), nb::arg("margin"));
  module.def("environment", &environment, nb::arg("device"));
  module.def("device_name",
             [](const std::string& text) { return name_of(measure::choose_device(parse_device(text))); });
  module.def("parse_seconds", [](const std::string& text) { return parse_duration(text).count(); });
  module.def("format_seconds", [](double seconds) { return format_duration(Seconds(seconds)); });
}

}  // namespace fullwarp::python
