#include "load/plan/values.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::load {
namespace {

/// Empty unless it is a number of zero or more.
std::optional<double> decimal_in(std::string_view text) {
  text = trim(text);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const std::string_view suffix = trim(text.substr(static_cast<std::size_t>(end - text.data())));
  if (error != std::errc() || !std::isfinite(value) || value < 0) return std::nullopt;
  if (suffix == "k" || suffix == "K") return value * 1e3;
  if (suffix == "M") return value * 1e6;
  return suffix.empty() ? std::optional(value) : std::nullopt;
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
  for (const std::string_view part : split(numbers, ',')) {
    // No step is written "000" or "050", so that is a group of thousands.
    if (!schedule.rates.empty() && part.size() == 3 && part[0] == '0' && part[1] != '.')
      throw InvalidInput(fmt::format(
          "in {}, a comma would start the next step of a sweep. Write the number without it", quote(text)));
    if (schedule.rates.emplace_back(rate_in(part)) == 0) throw InvalidInput("it must be above zero");
  }
}

std::int64_t read_amount(std::string_view text, std::int64_t most) {
  const double value = decimal_in(text).value_or(0);
  if (value < 1 || value > static_cast<double>(most) || std::abs(value - std::round(value)) > 1e-6)
    throw InvalidInput(fmt::format("{} is not a whole number from 1 to {}", quote(text), most));
  return std::llround(value);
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
    dims.push_back(trim(size) == "-1" ? -1 : read_amount(size, INT32_MAX));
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
