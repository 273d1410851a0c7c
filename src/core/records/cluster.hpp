#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/records/load.hpp"

namespace fullwarp::records {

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

/// One node's part in a load that several sent.
struct Client {
  static constexpr std::string_view kKind = "client";

  LoadKey key;
  std::string node;
  /// How far its clock is ahead of the first node's, and the most by which that may be wrong.
  Number clock_offset_ms, clock_error_ms;
  Count sent, ok, failed;
  Number latency_p99_ms, send_lag_p99_ms;
  Text limit;

  static void fields(auto& self, auto field) {
    LoadKey::fields(self.key, field);
    field("node", self.node);
    field("clock_offset_ms", self.clock_offset_ms);
    field("clock_error_ms", self.clock_error_ms);
    field("sent", self.sent);
    field("ok", self.ok);
    field("failed", self.failed);
    field("latency_p99_ms", self.latency_p99_ms);
    field("send_lag_p99_ms", self.send_lag_p99_ms);
    field("limit", self.limit);
  }
};

}  // namespace fullwarp::records
