#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/records/timing.hpp"

namespace fullwarp::records {

struct Probe {
  static constexpr std::string_view kKind = "probe";
  static constexpr const char* kMemoryBandwidth = "memory-bandwidth";
  static constexpr const char* kMatrixRate = "matrix-rate";

  std::string name;
  Text dtype;
  std::vector<std::string> devices;
  Number value;
  Text unit;
  Number peak;
  Text method;
  Timing timing;

  static void fields(auto& self, auto field) {
    field("name", self.name);
    field("dtype", self.dtype);
    field("devices", self.devices);
    field("value", self.value);
    field("unit", self.unit);
    field("peak", self.peak);
    field("method", self.method);
    Timing::fields(self.timing, field);
  }
};

struct Finding {
  static constexpr std::string_view kKind = "finding";

  std::string id;
  std::string status;
  Text message, remedy;

  static void fields(auto& self, auto field) {
    field("id", self.id);
    field("status", self.status);
    field("message", self.message);
    field("remedy", self.remedy);
  }
};

}  // namespace fullwarp::records
