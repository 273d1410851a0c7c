#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/record.hpp"

namespace fullwarp {

/// Hides the secrets in the records of one run. Names that differ only in a secret stay different.
class SecretFilter {
 public:
  SecretFilter() = default;
  /// For a stored run, whose error output may repeat a secret from any of its commands.
  explicit SecretFilter(const std::vector<Record>& run);

  [[nodiscard]] Record hide(Record record);

 private:
  std::map<std::string, std::string> shown_names_;
  std::set<std::string> taken_names_;
};

}  // namespace fullwarp
