#pragma once

#include <cstdint>
#include <vector>

#include "measure/protocol.hpp"
#include "measure/sensor.hpp"
#include "measure/stopwatch.hpp"
#include "measure/timing.hpp"

namespace fullwarp::measure {

/// One workload's samples, and the rules for when it has enough. The timer gives it turns.
class TimingSeries {
 public:
  TimingSeries(Stopwatch& stopwatch, const Protocol& protocol)
      : stopwatch_(&stopwatch), protocol_(protocol) {}

  /// Before a turn that follows a different workload's.
  void wait_for_quiet() { stopwatch_->wait_for_quiet(); }

  /// Finds how many calls fill an interval. A fixed warm-up is run here, whole.
  void calibrate();

  void warm_up();
  [[nodiscard]] bool is_warm() const;

  /// `after_another` says that a different workload ran last.
  void sample(const Sensor& sensor, bool after_another);
  [[nodiscard]] bool is_precise() const;
  [[nodiscard]] bool is_out_of_time() const;

  void sample_call_time();
  [[nodiscard]] bool has_call_time() const;

  [[nodiscard]] records::Timing result() const;

 private:
  struct Samples {
    std::vector<double> seconds;
    std::vector<Reading> readings;
  };

  void lead_in();
  void fit_repeats(const Interval& interval, int calls);
  Interval spend_on_warm_up(int calls);
  [[nodiscard]] const Samples& kept() const;

  Stopwatch* stopwatch_;
  Protocol protocol_;
  int repeats_ = 1;
  Seconds per_call_{};
  std::int64_t warmup_calls_ = 0;
  Seconds warmup_time_{};
  std::vector<double> warmup_seconds_;
  Seconds sampling_time_{};
  Samples all_;
  Samples unthrottled_;
  Seconds calling_time_{};
  std::vector<double> call_seconds_;
  /// False once the stopwatch has said that a call's time is its device time.
  bool launches_apart_ = true;
};

}  // namespace fullwarp::measure
