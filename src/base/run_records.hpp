#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/record_fields.hpp"

namespace fullwarp::records {

/// The fields of an `environment` record by which a reader knows that something is missing.
struct ExpectedRecords {
  /// Null in files from before the `end` record existed.
  Flag expects_end;
  /// How many jobs the run was given, if it has any.
  Count jobs;

  static void fields(auto& self, auto field) {
    field("expects_end", self.expects_end);
    field("jobs", self.jobs);
  }
};

using NumberOrText = std::optional<std::variant<double, std::string>>;

struct Finding {
  static constexpr std::string_view kKind = "finding";
  /// The id of the warning that a run's results are incomplete.
  static constexpr const char* kInterrupted = "interrupted";

  std::string id;
  std::string status;
  Text message, remedy;
  NumberOrText measured, expected;
  Text unit, source;
  std::vector<std::string> devices;

  [[nodiscard]] bool is_result() const { return status == status::kPass || status == status::kFail; }

  static void fields(auto& self, auto field) {
    field("id", self.id);
    field("status", self.status);
    field("message", self.message);
    field("remedy", self.remedy);
    field("measured", self.measured);
    field("expected", self.expected);
    field("unit", self.unit);
    field("source", self.source);
    field("devices", self.devices);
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
