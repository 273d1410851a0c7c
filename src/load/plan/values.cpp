#include "load/plan/values.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::load {
namespace {

bool is_digits(std::string_view text, std::size_t fewest, std::size_t most) {
  return text.size() >= fewest && text.size() <= most &&
         text.find_first_not_of("0123456789") == std::string_view::npos;
}

/// Nobody ends a fraction in a zero, so in 1.500 the point may group thousands.
void refuse_grouping_point(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, '.');
  if (parts.size() == 2 && is_digits(parts[0], 1, 3) && !text.starts_with('0') && is_digits(parts[1], 3, 3) &&
      text.ends_with('0'))
    throw InvalidInput(fmt::format("{} may have thousands or decimals. Write {}{} or {:g}", quote(text),
                                   parts[0], parts[1], std::stod(std::string(text))));
}

/// Empty unless it is a number of zero or more.
std::optional<double> decimal_in(std::string_view text) {
  text = trim(text);
  refuse_grouping_point(text);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const std::string_view suffix = trim(text.substr(static_cast<std::size_t>(end - text.data())));
  if (error != std::errc() || !std::isfinite(value) || value < 0) return std::nullopt;
  if (suffix == "k" || suffix == "K") return value * 1e3;
  if (suffix == "M") return value * 1e6;
  return suffix.empty() ? std::optional(value) : std::nullopt;
}

bool is_rising(const std::vector<std::string_view>& parts) {
  double last = 0;
  return std::ranges::all_of(parts, [&](std::string_view part) {
    const double before = std::exchange(last, decimal_in(part).value_or(0));
    return last > before;
  });
}

/// Throws where the commas of a sweep may as well be those of one number. `period` is as in "/min", or empty.
void refuse_number_with_commas(std::string_view text, std::string_view period) {
  const std::vector<std::string_view> parts = split(trim(text), ',');
  if (parts.size() < 2) return;
  const std::vector<std::string> steps(parts.begin(), parts.end());
  const auto refuse = [&](std::string_view mark) {
    const std::string sweep = fmt::format("'{}{}'", join(steps, ", "), period);
    if (parts.size() > 2)
      throw InvalidInput(
          fmt::format("{} may be one rate or a sweep, with commas inside its numbers. Leave those out, as in "
                      "500,1500; or if each comma starts a step, write {}",
                      quote(text), sweep));
    const bool may_be_sweep = parts[0] != "0" && !parts[1].starts_with('0');
    throw InvalidInput(fmt::format("{} may be one rate or a sweep. For one rate, write {}{}{}", quote(text),
                                   join(steps, mark), period,
                                   may_be_sweep ? "; for a sweep, write " + sweep : ""));
  };
  const bool is_long_sweep = parts.size() > 2 && is_rising(parts);
  for (std::size_t i = 1; i < parts.size(); ++i) {
    const std::string_view group = parts[i].substr(0, parts[i].find('.'));
    if (!is_digits(parts[i - 1], 1, 3) || !is_digits(group, 3, 3)) continue;
    // No step is written 050, and few sweeps leap more than tenfold from their lowest.
    const bool leaps = std::stoi(std::string(group)) > 10 * std::stoi(steps[i - 1]);
    const bool starts_low = i == 1 || !is_rising({parts[i - 2], parts[i - 1]});
    if (!parts[0].starts_with('0') && (group.starts_with('0') || (leaps && starts_low && !is_long_sweep)))
      refuse("");
  }
  const std::string_view fraction = parts[1].substr(0, parts[1].find_first_of("kKM"));
  if (parts.size() != 2 || !is_digits(parts[0], 1, 9) || !is_digits(fraction, 1, 9)) return;
  const bool falls = fraction.size() == 1 && fraction == parts[1] &&
                     std::stoi(std::string(fraction)) < std::stoi(std::string(parts[0]));
  if (parts[0] == "0" || fraction.starts_with('0') || fraction == "5" || falls) refuse(".");
}

/// What follows a rate's slash: a unit alone, as "min", or a whole time, as "10s".
Seconds read_period(std::string_view text) {
  text = trim(text);
  const bool has_number = text.find_first_of("0123456789") != std::string_view::npos;
  return read_time((has_number ? "" : "1") + std::string(text));
}

}  // namespace

void read_rate(std::string_view text, ScheduleOptions& schedule) {
  const std::size_t slash = text.find('/');
  const double seconds = slash == std::string_view::npos ? 1 : read_period(text.substr(slash + 1)).count();
  const auto rate_in = [&](std::string_view part) {
    const std::optional<double> count = decimal_in(part);
    if (!count)
      throw InvalidInput(
          fmt::format("{} is not a rate. Write it like 50, 20k, 600/min, 10..100 or 10,20,50", quote(text)));
    if (*count / seconds > kHighestRate)
      throw InvalidInput(fmt::format("a rate cannot be over {:.0f} a second", kHighestRate));
    return *count / seconds;
  };
  const std::string_view numbers = text.substr(0, slash);
  schedule.rates.clear();
  schedule.ramp_to.reset();
  if (const std::size_t dots = numbers.find(".."); dots != std::string_view::npos) {
    schedule.rates = {rate_in(numbers.substr(0, dots))};
    schedule.ramp_to = rate_in(numbers.substr(dots + 2));
    return;
  }
  refuse_number_with_commas(numbers, text.substr(numbers.size()));
  for (const std::string_view part : split(numbers, ',')) {
    if (schedule.rates.emplace_back(rate_in(part)) == 0) throw InvalidInput("it must be above zero");
  }
}

std::int64_t read_amount(std::string_view text, std::int64_t most) {
  const double value = decimal_in(text).value_or(0);
  if (value < 1 || value > static_cast<double>(most) || std::abs(value - std::round(value)) > 1e-6)
    throw InvalidInput(fmt::format("{} is not a whole number from 1 to {}", quote(text), most));
  return std::llround(value);
}

std::int64_t read_size(std::string_view text) {
  const std::int64_t size = read_amount(text, INT32_MAX);
  if (text.find_first_of("kKM") != std::string_view::npos)
    throw InvalidInput(fmt::format("{} may count in 1,000s or in 1,024s. Write the number out", quote(text)));
  return size;
}

Seconds read_time(std::string_view text) {
  const Seconds time = parse_duration(text);
  if (time < std::chrono::microseconds(1) || time > kLongestTime)
    throw InvalidInput("it must be above zero, and under a year");
  return time;
}

Dims read_dims(std::string_view text) {
  std::string plain(text);
  std::erase_if(plain,
                [](char letter) { return std::string_view("[]()").find(letter) != std::string_view::npos; });
  for (std::size_t at = plain.find("×"); at != std::string::npos; at = plain.find("×"))
    plain.replace(at, 2, ",");
  std::ranges::replace(plain, 'x', ',');
  std::ranges::replace(plain, 'X', ',');
  Dims dims;
  for (const std::string_view size : split(plain, ','))
    dims.push_back(trim(size) == "-1" ? -1 : read_size(size));
  return dims;
}

ImageSize read_image_size(std::string_view text) {
  const Dims sides = read_dims(text);
  if (sides.size() > 2 || std::ranges::min(sides) < 1 || std::ranges::max(sides) > kLongestImageSide)
    throw InvalidInput(
        fmt::format("{} is not an image's size. Write it like 640x480, or give --input-shape", quote(text)));
  return {static_cast<int>(sides.front()), static_cast<int>(sides.back())};
}

std::pair<std::string, std::string_view> split_name(std::string_view text) {
  const std::size_t sign = text.rfind('=');
  if (sign == std::string_view::npos) return {"", text};
  return {std::string(trim(text.substr(0, sign))), text.substr(sign + 1)};
}

}  // namespace fullwarp::load
