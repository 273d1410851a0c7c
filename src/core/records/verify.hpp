#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/records/timing.hpp"

namespace fullwarp::records {

using NumberOrText = std::optional<std::variant<double, std::string>>;

struct Probe {
  static constexpr std::string_view kKind = "probe";
  static constexpr const char* kMemoryBandwidth = "memory-bandwidth";
  static constexpr const char* kToDevicePinned = "host-to-device-pinned";
  static constexpr const char* kToDevicePageable = "host-to-device-pageable";
  static constexpr const char* kToHostPinned = "device-to-host-pinned";
  static constexpr const char* kToHostPageable = "device-to-host-pageable";
  static constexpr const char* kLaunchLatency = "launch-latency";
  static constexpr const char* kGraphLatency = "launch-latency-graph";
  static constexpr const char* kMatrixRate = "matrix-rate";
  static constexpr const char* kMatrixRateOnZeros = "matrix-rate-zeros";
  static constexpr const char* kPeerBandwidth = "peer-bandwidth";
  static constexpr const char* kStagedPeerBandwidth = "peer-bandwidth-staged";
  static constexpr const char* kAllReduce = "all-reduce";
  static constexpr const char* kMemoryPattern = "memory-pattern";
  static constexpr const char* kSustainedLoad = "sustained-load";

  std::string name;
  Text dtype;
  std::vector<std::string> devices;
  Number value;
  Text unit;
  Number peak;
  Text method;
  Flag data_ok;
  Count first_bad_byte;
  Text data_error;
  Count pcie_generation, pcie_width;
  Flag peer_access;
  Text link, transport;
  Number start_value;
  Timing timing;

  static void fields(auto& self, auto field) {
    field("name", self.name);
    field("dtype", self.dtype);
    field("devices", self.devices);
    field("value", self.value);
    field("unit", self.unit);
    field("peak", self.peak);
    field("method", self.method);
    field("data_ok", self.data_ok);
    field("first_bad_byte", self.first_bad_byte);
    field("data_error", self.data_error);
    field("pcie_generation", self.pcie_generation);
    field("pcie_width", self.pcie_width);
    field("peer_access", self.peer_access);
    field("link", self.link);
    field("transport", self.transport);
    field("start_value", self.start_value);
    Timing::fields(self.timing, field);
  }
};

struct Software {
  static constexpr std::string_view kKind = "software";

  std::string name;
  /// Null for what was looked for and not found.
  Text version;
  std::vector<std::string> architectures;
  Text cuda, path;
  Flag trial_compiles;
  Text trial_error;

  static void fields(auto& self, auto field) {
    field("name", self.name);
    field("version", self.version);
    field("architectures", self.architectures);
    field("cuda", self.cuda);
    field("path", self.path);
    field("trial_compiles", self.trial_compiles);
    field("trial_error", self.trial_error);
  }
};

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

struct Claim {
  static constexpr std::string_view kKind = "claim";
  static constexpr const char* kHolds = "holds";
  static constexpr const char* kDoesNotHold = "does_not_hold";
  static constexpr const char* kNotTestable = "not_testable";

  Text playbook, id;
  std::string advice;
  std::string result;
  Text origin, source, published, measured;
  Number ratio;
  std::vector<std::string> context_differences;
  Text recommendation;
  std::vector<std::string> steps;

  static void fields(auto& self, auto field) {
    field("playbook", self.playbook);
    field("id", self.id);
    field("advice", self.advice);
    field("result", self.result);
    field("origin", self.origin);
    field("source", self.source);
    field("published", self.published);
    field("measured", self.measured);
    field("ratio", self.ratio);
    field("context_differences", self.context_differences);
    field("recommendation", self.recommendation);
    field("steps", self.steps);
  }
};

}  // namespace fullwarp::records
