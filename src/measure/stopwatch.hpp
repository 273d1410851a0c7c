#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/units.hpp"
#include "fullwarp/core/device.hpp"

namespace fullwarp::measure {

enum class Cache : std::uint8_t {
  /// Calls run back to back on the same inputs.
  warm,
  /// The last-level cache is emptied before each call.
  cold,
};

struct Workload {
  /// Makes one call. On a GPU it only queues work.
  std::function<void()> call;
  /// Optional, for a GPU: captures so many calls in a graph, and returns what replays them.
  std::function<std::function<void()>(int calls)> capture{};
  /// Runs, untimed, at the start of each turn: for a switch that another workload may have changed.
  std::function<void()> select = [] {};
};

struct Interval {
  Seconds per_call{};
  /// What taking this interval cost, with all that was done between the calls.
  Seconds wall{};
};

/// Times one workload. Tests script it, so the timer's decisions are checked exactly.
class Stopwatch {
 public:
  struct Pacing {
    /// Long enough that the clock's resolution does not matter.
    Seconds interval;
    /// Untimed calls at the start of a turn, which refill the caches and wake the threads.
    Seconds lead_in;
  };

  Stopwatch() = default;
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  virtual ~Stopwatch() = default;

  [[nodiscard]] virtual Pacing pacing() const = 0;
  /// The `timer` field of the record.
  [[nodiscard]] virtual std::string method() const = 0;
  /// Waits until the previous workload has stopped using the device.
  virtual void wait_for_quiet() {}
  virtual void run_untimed(int calls) = 0;
  /// With the cost of launching kept out.
  [[nodiscard]] virtual Interval device_time(int calls) = 0;
  /// In an eager loop, launch included. Empty where nothing is launched, so that it is the device time.
  [[nodiscard]] virtual std::optional<Interval> call_time(int calls) = 0;
};

/// The `timer` of a workload that could not be held back, so that its figure includes the launches.
inline constexpr const char* kUngatedMethod = "events";

/// On a GPU, `workload` must queue its work on `stream`, and `device` must be current.
[[nodiscard]] std::unique_ptr<Stopwatch> make_stopwatch(Workload workload, Device device, Stream stream,
                                                        Cache cache);

/// A workload of plain CUDA calls, which can be captured as they are.
[[nodiscard]] Workload capturable(std::function<void()> call, Device device, Stream stream);

}  // namespace fullwarp::measure
