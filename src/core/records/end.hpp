#pragma once

#include <string>
#include <string_view>

#include "core/records/machine.hpp"

namespace fullwarp::records {

/// The fields of an `environment` record by which a reader knows that something is missing.
struct Outline {
  /// Null in files from before the `end` record existed.
  Flag expects_end;
  Count jobs;

  static void fields(auto& self, auto field) {
    field("expects_end", self.expects_end);
    field("jobs", self.jobs);
  }
};

/// The last record of a run. It says whether the command got to its end, not whether the results are good.
struct End {
  static constexpr std::string_view kKind = "end";
  static constexpr const char* kComplete = "complete";
  static constexpr const char* kInterrupted = "interrupted";
  static constexpr const char* kFailed = "failed";

  std::string status;
  Text reason;

  static void fields(auto& self, auto field) {
    field("status", self.status);
    field("reason", self.reason);
  }
};

}  // namespace fullwarp::records
