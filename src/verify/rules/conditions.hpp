#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/toml.hpp"

namespace fullwarp::verify {

/// What rules and playbooks can ask about, by name: "capability", "gpu", "driver", "torch"...
using Facts = std::map<std::string, std::string>;

/// What a fact must be. Versions and numbers: "12.9", ">=12.4, <12.7". Only as many parts count as the bound
/// has, so 12.9.1 is "12.9", and 580.95 is not ">580". Any other text must appear in the fact, as whole
/// words, in any case; `*`, `?` and `[0-9]` are wildcards.
class Condition {
 public:
  /// Throws `InvalidInput`.
  explicit Condition(std::string text);

  [[nodiscard]] bool holds_for(std::string_view fact) const;
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  struct Bound {
    /// Which versions meet it, by how they compare with `parts`.
    bool below, equal, above;
    std::vector<long> parts;
  };

  std::string text_;
  std::vector<Bound> bounds_;
};

/// All must hold.
struct Conditions {
  std::vector<std::pair<std::string, Condition>> by_fact;

  /// From a table such as `{ capability = "<7.5", cuda = ">=13" }`.
  [[nodiscard]] static Conditions read(const Toml& table);
  /// Also refuses a fact that no machine has.
  [[nodiscard]] static Conditions read_checked(const Toml& table);

  /// Empty if that turns on a fact that is unknown.
  [[nodiscard]] std::optional<bool> hold_for(const Facts& facts) const;
  [[nodiscard]] std::vector<std::string> unknown_in(const Facts& facts) const;
  [[nodiscard]] bool mention_a_gpu() const;
};

/// Refuses `where` unless `name` is that of a fact. Gives its usual spelling.
std::string fact_named(const std::string& name, const Toml& where);

/// The numbers that `text` starts with: {2, 11, 0} for "2.11.0+cu128".
[[nodiscard]] std::vector<long> version_parts(std::string_view text);

}  // namespace fullwarp::verify
