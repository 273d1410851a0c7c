#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/record_fields.hpp"

namespace fullwarp::records {

/// The `backend` of the benchmarks that `link bench` makes.
inline constexpr const char* kLinkBackend = "link";

struct ChannelReader {
  Count pid, held;

  static void fields(auto& self, auto field) {
    field("pid", self.pid);
    field("held", self.held);
  }
};

/// All but the name and the process are null if its publisher does not answer.
struct Channel {
  static constexpr std::string_view kKind = "channel";

  std::string name;
  Count pid;
  Text delivery, device;
  std::optional<std::vector<ChannelReader>> readers;
  Count published, in_flight, abandoned;
  Number used_mib, reserved_mib, max_mib;

  static void fields(auto& self, auto field) {
    field("name", self.name);
    field("pid", self.pid);
    field("delivery", self.delivery);
    field("device", self.device);
    field("readers", self.readers);
    field("published", self.published);
    field("in_flight", self.in_flight);
    field("abandoned", self.abandoned);
    field("used_MiB", self.used_mib);
    field("reserved_MiB", self.reserved_mib);
    field("max_MiB", self.max_mib);
  }
};

struct WeightsWorker {
  std::int64_t pid = 0;

  static void fields(auto& self, auto field) { field("pid", self.pid); }
};

/// One version of a model's shared weights.
struct Weights {
  static constexpr std::string_view kKind = "weights";

  std::string name, shared;
  /// Null once it has been replaced, or its sharer has gone.
  Count sharer_pid;
  std::string device;
  Number size_mib;
  std::vector<WeightsWorker> workers{};

  static void fields(auto& self, auto field) {
    field("name", self.name);
    field("shared", self.shared);
    field("sharer_pid", self.sharer_pid);
    field("device", self.device);
    field("size_MiB", self.size_mib);
    field("workers", self.workers);
  }
};

}  // namespace fullwarp::records
