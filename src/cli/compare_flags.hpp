#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags.hpp"
#include "cli/outputs.hpp"
#include "compare/commands.hpp"

namespace fullwarp::cli {

struct CompareFlags {
  /// Commands; with `saved`, two files.
  std::vector<std::string> operands;
  bool saved = false;
  std::vector<compare::Parameter> parameters;
  Variables environment;
  std::vector<std::string> names, setups, prepares, cleanups;
  compare::MetricChoice metric;
  compare::Plan plan;
  std::optional<Seconds> timeout;
  std::vector<std::string> fail_if;
  OutputFlags outputs;

  void declare(Flags& flags);

  /// Throws `InvalidInput`.
  [[nodiscard]] std::vector<compare::Variant> variants() const;
};

}  // namespace fullwarp::cli
