#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "load/plan/spec.hpp"

// The flags of a load and the keys of a scenario are one list of options.
namespace fullwarp::load {

struct Option {
  enum class Form : std::uint8_t { single, repeated, toggle, path };

  /// As a flag, without its dashes.
  std::string_view name;
  std::string_view value_name;
  std::string_view group;
  std::string_view help;
  /// Throws `InvalidInput`.
  void (*apply)(Spec& spec, const std::string& value);
  Form form = Form::single;
  /// The APIs that it is for, one bit each.
  unsigned apis = ~0U;
};

[[nodiscard]] std::span<const Option> options();
/// Null if there is none. A scenario may spell a dash as an underscore.
[[nodiscard]] const Option* find_option(std::string_view name);

struct Setting {
  const Option* option = nullptr;
  std::string value;
  /// For errors: a flag, or a file, line and key.
  std::string where;
};

[[nodiscard]] Setting flag_setting(std::string_view name, std::string value);

/// A later setting replaces an earlier one, or adds to it if the option may be repeated. With `is_search`,
/// the rate may be left out. Throws `InvalidInput`, also for settings that contradict each other or that
/// would have no effect.
[[nodiscard]] Spec make_spec(std::span<const Setting> settings, bool is_search = false);

/// The loads of a scenario file, with `flags` on top of each. Throws `InvalidInput`, naming the line.
[[nodiscard]] std::vector<Spec> read_scenario(const std::filesystem::path& path,
                                              std::span<const Setting> flags);

}  // namespace fullwarp::load
