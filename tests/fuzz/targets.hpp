#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fullwarp::fuzz {

struct Target {
  const char* name;
  /// It may throw `InvalidInput`. Any other error is a finding.
  void (*read)(std::string_view input);
  std::vector<std::string> seeds;
};

[[nodiscard]] std::vector<Target> targets();

void read_wire(std::string_view input);

}  // namespace fullwarp::fuzz
