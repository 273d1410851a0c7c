#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/units.hpp"
#include "jobs/results/records.hpp"

// The lines of a spool's logs, beside which stand ordinary records. They are a stored format: only add
// fields.
namespace fullwarp::jobs {

[[nodiscard]] inline double unix_seconds() {
  return Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// A job goes through turns, from 0. Each is open, then taken by one allocation, and then ended or given up
/// for the next. So its events may be read in any order: the furthest counts.
struct Turn {
  static constexpr std::string_view kKind = "turn";
  static constexpr const char* kOpen = "open";
  static constexpr const char* kTaken = "taken";
  static constexpr const char* kEnded = "ended";

  std::string key;
  std::int64_t turn = 0;
  std::string state;
  /// Once it has ended. Its times are from 1970.
  std::optional<records::Job> job{};

  static void fields(auto& self, auto field) {
    field("key", self.key);
    field("turn", self.turn);
    field("state", self.state);
    field("job", self.job);
  }
};

/// What has become of the allocation with that Slurm job id.
struct Presence {
  static constexpr std::string_view kKind = "presence";
  static constexpr const char* kArrived = "arrived";
  /// Slurm has given it up, so it takes no more jobs.
  static constexpr const char* kDismissed = "dismissed";
  /// It runs nothing any more.
  static constexpr const char* kLeft = "left";

  std::string allocation, state;
  records::Text node{};
  /// Why it could not go on, and whether the batch or the node is at fault.
  records::Text error{};
  records::Flag refused{}, is_unfit{};

  static void fields(auto& self, auto field) {
    field("allocation", self.allocation);
    field("state", self.state);
    field("node", self.node);
    field("error", self.error);
    field("refused", self.refused);
    field("unfit", self.is_unfit);
  }
};

}  // namespace fullwarp::jobs
