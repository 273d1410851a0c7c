#include "report/cells.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/units.hpp"

namespace fullwarp::report {

std::string count_cell(const records::Count& count) { return count ? std::to_string(*count) : ""; }

std::string figure_cell(const records::Number& value, const std::string& suffix) {
  return value ? format_figure(*value) + suffix : "";
}

std::string time_cell(const records::Number& milliseconds) {
  return milliseconds ? format_duration(Milliseconds(*milliseconds)) : "";
}

std::string seconds_cell(const records::Number& seconds) {
  return seconds ? format_duration(Seconds(*seconds)) : "";
}

std::string memory_cell(const records::Number& mebibytes) {
  return mebibytes >= 1024 ? figure_cell(mebibytes.value_or(0) / 1024, " GiB")
                           : figure_cell(mebibytes, " MiB");
}

std::string error_cell(const records::Number& difference) {
  return difference ? fmt::format("{:.1e}", *difference) : "";
}

std::string percent_cell(const records::Number& part, const records::Number& whole) {
  return part && whole && *whole > 0 ? fmt::format("{:.0f}%", 100 * *part / *whole) : "";
}

std::string kernel_cell(std::string_view name) {
  constexpr std::size_t kLongest = 70;
  if (name.starts_with("void ")) name.remove_prefix(5);
  if (name.size() > kLongest) return printable(name.substr(0, kLongest - 1)) + "…";
  return std::string(name);
}

std::string clock_limits_cell(const std::vector<std::string>& reasons) {
  std::vector<std::string> words = reasons;
  std::ranges::replace(words, "power-cap", "the power limit");
  std::ranges::replace(words, "thermal", "heat");
  std::ranges::replace(words, "clock-setting", "a clock setting");
  return join(words, ", ");
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr std::size_t kMostNamed = 4;
  if (names.size() <= kMostNamed) return join(names, ", ");
  return fmt::format("{} and {} more", join(std::span(names).first(kMostNamed), ", "),
                     names.size() - kMostNamed);
}

std::string with_full_stop(const std::string& text) { return text.ends_with('.') ? text : text + "."; }

}  // namespace fullwarp::report
