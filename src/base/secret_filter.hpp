#pragma once

#include <map>
#include <set>
#include <string>

#include "base/record.hpp"

namespace fullwarp {

/// Hides the secrets in the records of one run. Names that differ only in a secret stay different.
class SecretFilter {
 public:
  /// Gives a name that holds a secret its shown form, for every field that refers to it from now on.
  void add_name(const std::string& name);

  [[nodiscard]] Record hide(Record record);

 private:
  std::map<std::string, std::string> shown_names_;
  std::set<std::string> taken_names_;
};

}  // namespace fullwarp
