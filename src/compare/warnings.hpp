#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/run_records.hpp"
#include "measure/stored_figure.hpp"

namespace fullwarp::compare {

using measure::has_warning;

/// Gathers whom each kind of warning concerns, so that it is said once.
class Warnings {
 public:
  void add(const std::string& id, const std::string& subject);

  /// One for each kind, with its remedy.
  [[nodiscard]] std::vector<records::Finding> findings() const;

 private:
  std::map<std::string, std::set<std::string>> subjects_;
};

}  // namespace fullwarp::compare
