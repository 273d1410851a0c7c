#include "base/units.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

/// Reads the number that `text` starts with, and leaves its unit.
template <class Number>
bool take_number(std::string_view& text, Number& value) {
  text = trim(text);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  text = trim(text.substr(static_cast<std::size_t>(end - text.data())));
  return error == std::errc() && value >= 0;
}

}  // namespace

Seconds parse_duration(std::string_view text) {
  static constexpr auto kUnits = std::to_array<std::pair<std::string_view, double>>({{"ns", 1e-9},
                                                                                     {"us", 1e-6},
                                                                                     {"µs", 1e-6},
                                                                                     {"ms", 1e-3},
                                                                                     {"s", 1},
                                                                                     {"sec", 1},
                                                                                     {"m", 60},
                                                                                     {"min", 60},
                                                                                     {"h", 3600}});
  std::string_view unit = text;
  double value = 0;
  if (take_number(unit, value)) {
    for (const auto& [name, seconds] : kUnits) {
      if (unit == name && std::isfinite(value * seconds)) return Seconds(value * seconds);
    }
  }
  throw InvalidInput(fmt::format("{} is not a duration. Write it like 250ms, 10s or 1.5m", quote(text)));
}

std::int64_t parse_count(std::string_view text) {
  std::string_view unit = text;
  std::int64_t value = 0;
  if (take_number(unit, value)) {
    if (unit.empty()) return value;
    if ((unit == "k" || unit == "K") && !__builtin_mul_overflow(value, 1024, &value)) return value;
  }
  throw InvalidInput(fmt::format("{} is not a whole number. Write it like 4096 or 4k", quote(text)));
}

std::size_t parse_bytes(std::string_view text) {
  static constexpr auto kUnits = std::to_array<std::pair<std::string_view, double>>({{"b", 1},
                                                                                     {"kb", 1e3},
                                                                                     {"mb", 1e6},
                                                                                     {"gb", 1e9},
                                                                                     {"tb", 1e12},
                                                                                     {"kib", 0x1p10},
                                                                                     {"mib", 0x1p20},
                                                                                     {"gib", 0x1p30},
                                                                                     {"tib", 0x1p40},
                                                                                     {"k", 0x1p10},
                                                                                     {"m", 0x1p20},
                                                                                     {"g", 0x1p30},
                                                                                     {"t", 0x1p40}});
  // A fraction of a byte is dropped, but 2.01 kB comes to just under 2010 in binary.
  constexpr double kRounding = 1e-3;
  std::string_view unit = text;
  double value = 0;
  if (take_number(unit, value)) {
    for (const auto& [name, bytes] : kUnits) {
      if (to_lower(unit) == name && value * bytes < 0x1p63)
        return static_cast<std::size_t>(value * bytes + kRounding);
    }
  }
  throw InvalidInput(fmt::format("{} is not a size. Write it like 512MB or 4GiB", quote(text)));
}

double parse_percent(std::string_view text) {
  std::string_view unit = text;
  double value = 0;
  if (!take_number(unit, value) || !std::isfinite(value) || (!unit.empty() && unit != "%"))
    throw InvalidInput(fmt::format("{} is not a percentage. Write it like 2% or 0.5%", quote(text)));
  if (unit.empty() && value > 0 && value < 1)
    throw InvalidInput(fmt::format("{} is ambiguous. Write {}% or {:g}%", quote(text), value, 100 * value));
  return value / 100;
}

std::string format_figure(double value) {
  if (value == 0 || !std::isfinite(value)) return fmt::format("{}", value);
  // The nudge puts 9.996 with 10.0, which is how it prints.
  const int magnitude = static_cast<int>(std::floor(std::log10(std::abs(value) * 1.0005)));
  if (magnitude < -4 || magnitude > 14) return fmt::format("{:.2e}", value);
  return fmt::format("{:.{}f}", value, std::max(0, 2 - magnitude));
}

std::string format_bytes(std::size_t bytes) {
  if (bytes < kKiB) return fmt::format("{} B", bytes);
  static constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / kKiB;
  std::size_t unit = 0;
  for (; value >= kKiB; ++unit) value /= kKiB;
  return fmt::format("{} {}", format_figure(value), kUnits.at(unit));
}

std::string format_duration(Seconds duration) {
  static constexpr std::array kUnits{"s", "ms", "µs", "ns"};
  double value = duration.count();
  std::size_t unit = 0;
  for (; value != 0 && std::abs(value) < 0.9995 && unit + 1 < kUnits.size(); ++unit) value *= 1000;
  return fmt::format("{} {}", format_figure(value), kUnits.at(unit));
}

}  // namespace fullwarp
