#include "report/cells.hpp"

#include <fmt/core.h>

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

}  // namespace fullwarp::report
