#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "measure/timing.hpp"

namespace fullwarp::records {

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

  [[nodiscard]] static bool is_result() { return true; }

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

  [[nodiscard]] static bool is_result() { return true; }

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

/// One node of a fleet. Each figure is that of its worst GPU.
struct Node {
  static constexpr std::string_view kKind = "node";

  std::string name, status;
  Text reason, gpu, driver;
  Count gpus, failures, warnings;
  Number memory_gb_per_s, fp16_tflops, host_to_device_gb_per_s;
  /// The ways in which it differs from its like.
  std::vector<std::string> outliers;
  Text results;

  [[nodiscard]] bool is_result() const { return status != status::kError; }

  static void fields(auto& self, auto field) {
    field("name", self.name);
    field("status", self.status);
    field("reason", self.reason);
    field("gpu", self.gpu);
    field("driver", self.driver);
    field("gpus", self.gpus);
    field("failures", self.failures);
    field("warnings", self.warnings);
    field("memory_GB_per_s", self.memory_gb_per_s);
    field("fp16_tflops", self.fp16_tflops);
    field("host_to_device_GB_per_s", self.host_to_device_gb_per_s);
    field("outliers", self.outliers);
    field("results", self.results);
  }
};

}  // namespace fullwarp::records
