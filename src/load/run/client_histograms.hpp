#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "load/results/records.hpp"

namespace fullwarp::load {

/// What a client adds to its summary, so that the whole load's percentiles can be worked out. It passes
/// between processes of one run, and is not stored.
struct ClientHistograms {
  static constexpr std::string_view kKind = "part";

  records::LoadKey key;
  /// The texts of `LatencyStats`, and a histogram of the latency of each second.
  std::vector<std::string> times, seconds;

  static void fields(auto& self, auto field) {
    records::LoadKey::fields(self.key, field);
    field("times", self.times);
    field("seconds", self.seconds);
  }
};

}  // namespace fullwarp::load
