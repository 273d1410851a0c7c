#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/run_records.hpp"

namespace fullwarp::records {

/// A problem that has come, changed or gone.
struct Change {
  static constexpr std::string_view kKind = "change";

  std::string time;
  Text host;
  /// Of the one card that it is about.
  Text gpu, pci_bus_id;
  std::string previous_status;
  Finding finding;

  [[nodiscard]] static bool is_result() { return true; }

  static void fields(auto& self, auto field) {
    field("time", self.time);
    field("host", self.host);
    field("gpu", self.gpu);
    field("pci_bus_id", self.pci_bus_id);
    field("previous_status", self.previous_status);
    Finding::fields(self.finding, field);
  }
};

/// What `watch` needs to go on after a restart. Times are seconds since 1970.
struct WatchState {
  static constexpr std::string_view kKind = "watch_state";
  static constexpr std::int64_t kVersion = 1;

  struct Probed {
    std::string uuid;
    double time_s = 0;

    static void fields(auto& self, auto field) {
      field("uuid", self.uuid);
      field("time_s", self.time_s);
    }
  };

  std::int64_t version = kVersion;
  Text boot;
  /// The ages of the `xid` records count from `saved_s`.
  double saved_s = 0, accepted_s = 0;
  std::vector<Probed> probed;
  /// The problems as `--on-change` was last told them, and when. Runs without that flag leave these alone.
  std::optional<std::vector<Finding>> told;
  Number told_s;

  static void fields(auto& self, auto field) {
    field("version", self.version);
    field("boot", self.boot);
    field("saved_s", self.saved_s);
    field("accepted_s", self.accepted_s);
    field("probed", self.probed);
    field("told", self.told);
    field("told_s", self.told_s);
  }
};

}  // namespace fullwarp::records
