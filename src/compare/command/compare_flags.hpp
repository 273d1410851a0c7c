#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command/flags.hpp"
#include "command/outputs.hpp"
#include "compare/commands.hpp"

namespace fullwarp::compare {

struct CompareFlags {
  /// Commands; with `saved`, two files.
  std::vector<std::string> operands;
  bool saved = false;
  std::vector<Parameter> parameters;
  Variables environment;
  std::vector<std::string> names, setups, prepares, cleanups;
  MetricChoice metric;
  ExperimentOptions plan;
  std::optional<Seconds> timeout;
  std::vector<std::string> fail_if;
  command::OutputFlags outputs;

  void declare(command::Flags& flags);

  /// Throws `InvalidInput`.
  [[nodiscard]] std::vector<Variant> variants() const;
};

}  // namespace fullwarp::compare
