#pragma once

#include <string>
#include <string_view>

#include "base/record_fields.hpp"

namespace fullwarp::records {

/// Something to change. A run's come in order of importance.
struct Recommendation {
  static constexpr std::string_view kKind = "recommendation";

  std::string id, action;
  /// What this run measured that calls for it.
  std::string evidence;
  /// The ratio of the two measured figures. Null for the remedy for a fault.
  Number gain;

  static void fields(auto& self, auto field) {
    field("id", self.id);
    field("action", self.action);
    field("evidence", self.evidence);
    field("gain", self.gain);
  }
};

}  // namespace fullwarp::records
