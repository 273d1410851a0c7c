#pragma once

#include <utility>

#include "bindings/bindings.hpp"
#include "measure/stopwatch.hpp"

namespace fullwarp::python {

/// From `fullwarp._workload.Workload`. Each call into Python goes through `guard(work)`.
template <class Guard>
[[nodiscard]] measure::Workload workload_from(const nb::object& source, const Guard& guard) {
  const auto guarded = [guard](nb::object callable) {
    return [guard, callable = std::move(callable)] { guard([&] { callable(); }); };
  };
  measure::Workload workload{.call = guarded(source.attr("call"))};
  if (!source.attr("select").is_none()) workload.select = guarded(source.attr("select"));
  if (!source.attr("capture").is_none()) {
    workload.capture = [guard, guarded, capture = nb::object(source.attr("capture"))](int calls) {
      nb::object replay;
      guard([&] { replay = capture(calls); });
      return std::function<void()>(guarded(replay));
    };
  }
  return workload;
}

}  // namespace fullwarp::python
