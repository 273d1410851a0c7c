#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "compare/commands.hpp"
#include "verify/probes/request.hpp"
#include "verify/rules/conditions.hpp"

// Advice, with the experiments that test it. docs/verify.md gives the format.
namespace fullwarp::verify {

struct PlaybookInput {
  enum class Kind : std::uint8_t { text, file, program };

  std::string name;
  std::string help;
  Kind kind = Kind::text;
  /// The default, or what `--set` gave.
  records::Text value;
};

/// B against A, each in its own steady state.
struct ProbePair {
  ProbeRequest a, b;
};

struct CommandPair {
  std::string a, b;
  compare::MetricChoice metric;
  compare::ExperimentOptions plan;
  std::optional<Seconds> timeout;
};

/// For a change that we must not make ourselves: the user saves a run before it and one after.
struct SavedPair {
  std::string before, after;
  ProbeRequest probe;
  Conditions before_has, after_has;
};

/// It holds on the cards that the conditions describe.
struct FactTest {
  Conditions holds_when;
  /// The findings to quote.
  std::vector<std::string> findings;
};

/// It holds if the model's default context does not fit.
struct ContextTest {
  std::string model;
};

struct PlaybookClaim {
  std::string id, advice;
  records::Text origin, source, published, if_holds, if_not;
  /// Where the published figures were taken.
  Conditions context;
  Conditions needs;
  std::vector<std::string> steps;
  std::variant<FactTest, ProbePair, CommandPair, SavedPair, ContextTest> experiment;
  /// The verdicts on B against A that bear the advice out.
  std::vector<std::string> holds_if;
  double margin = 0.02;
};

struct Playbook {
  std::string name;
  std::vector<PlaybookInput> inputs;
  std::vector<PlaybookClaim> claims;

  /// Both throw `InvalidInput`, naming the line.
  [[nodiscard]] static Playbook parse(std::string bytes, const std::string& source);
  /// A built-in one by its name, or else a file.
  [[nodiscard]] static Playbook load(const std::string& name_or_path);

  /// Throws `InvalidInput` if it has no such input.
  void set(const std::string& input, const std::string& value);
};

[[nodiscard]] std::string_view general_playbook();
[[nodiscard]] std::string_view v100_playbook();

}  // namespace fullwarp::verify
