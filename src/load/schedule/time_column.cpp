#include "load/schedule/time_column.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

#include "base/text.hpp"

namespace fullwarp::load {
namespace {

struct ClockTime {
  Timestamp seconds = 0;
  bool has_date = false, has_zone = false;
};

/// "2024-05-10T09:30:01.25Z", or "09:30:01.25" alone.
std::optional<ClockTime> parse_clock(std::string text) {
  // Web pages and some locales put a no-break space between the date and the time.
  for (const std::string_view space : {"\u00a0", "\u202f"}) {
    if (const std::size_t at = text.find(space); at != std::string::npos) text.replace(at, space.size(), " ");
  }
  if (text.find('/') == 4) std::ranges::replace(text, '/', '-');
  std::tm parts{.tm_mday = 1, .tm_year = 70};
  const char* rest = text.c_str();
  const bool has_date = text.find('-') == 4;
  if (has_date) {
    rest = ::strptime(rest, "%Y-%m-%d", &parts);
    if (rest == nullptr || (*rest != 'T' && *rest != ' ')) return std::nullopt;
    ++rest;
  }
  rest = ::strptime(rest, "%H:%M:%S", &parts);
  if (rest == nullptr) return std::nullopt;
  Timestamp fraction = 0;
  if (*rest == '.' || *rest == ',') {
    ++rest;
    for (Timestamp place = 0.1L; *rest >= '0' && *rest <= '9'; place /= 10, ++rest)
      fraction += place * (*rest - '0');
  }
  const bool has_zone = *rest != '\0';
  if (has_zone) rest = ::strptime(rest, "%z", &parts);
  if (rest == nullptr || *rest != '\0') return std::nullopt;
  const long zone = parts.tm_gmtoff;
  return ClockTime{static_cast<Timestamp>(::timegm(&parts) - zone) + fraction, has_date, has_zone};
}

/// `name` is a simplified header. Empty unless it is a word for a time, a unit, or the two together.
std::optional<TimeColumn> time_column_named(std::string_view name, std::size_t index) {
  static constexpr std::array kWords{"",          "time",    "t",           "ts",        "timestamp", "start",
                                     "starttime", "arrival", "arrivaltime", "scheduled", "offset"};
  static constexpr auto kUnits =
      std::to_array<std::pair<std::string_view, Timestamp>>({{"s", 1},
                                                             {"sec", 1},
                                                             {"second", 1},
                                                             {"seconds", 1},
                                                             {"ms", 1e-3L},
                                                             {"us", 1e-6L},
                                                             {"ns", 1e-9L},
                                                             {"milliseconds", 1e-3L},
                                                             {"min", 60},
                                                             {"minute", 60},
                                                             {"minutes", 60}});
  if (name.empty() || name == "s" || name == "us" || name == "ns" || name == "min") return std::nullopt;
  if (std::ranges::count(kWords, name) > 0)
    return TimeColumn{index, std::nullopt, name == "time" || name == "t"};
  for (const std::string_view word : kWords) {
    for (const auto& [unit, seconds] : kUnits) {
      if (name.starts_with(word) && name.substr(word.size()) == unit)
        return TimeColumn{index, seconds, word.empty() || word == "time" || word == "t"};
    }
  }
  return std::nullopt;
}

/// Not a name that we read, but one that says that the column holds points in time.
bool suggests_timestamps(std::string_view name) {
  return std::ranges::any_of(
      std::array{"start", "begin", "arriv", "stamp", "datetime", "created", "epoch", "sentat", "senttime",
                 "sendtime", "submit", "receivedat"},
      [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
}

bool is_time_of_day(std::string_view text) { return text.find(':') < 3; }

std::vector<Timestamp> read_clock_times(const CsvTable& table, const TimeColumn& column, TimesOf kind) {
  std::vector<Timestamp> stamps;
  std::optional<ClockTime> first;
  for (const CsvTable::Row& row : table.rows()) {
    std::string text = table.text(row, column.index);
    if (column.date) text.insert(0, table.text(row, *column.date) + " ");
    const std::optional<ClockTime> time = parse_clock(text);
    if (!time) {
      const bool has_other_date = text.find_first_of("/.-") < text.find(':') && text.find_first_of("/-") != 4;
      table.refuse(
          row.line,
          fmt::format("{} {} 2024-05-10T09:30:01.25Z", quote(text),
                      has_other_date ? "has a date whose day and month may be in either order. Write it like"
                                     : "is not a time. Write every row as seconds, as 09:30:01 or as"));
    }
    if (!first) first = time;
    if (time->has_date != first->has_date || time->has_zone != first->has_zone)
      table.refuse(row.line, "only some rows have a date or a time zone. Write them all alike");
    constexpr Timestamp kHalfADay = 12 * 3600;
    const Timestamp step = stamps.empty() ? 0 : time->seconds - stamps.back();
    if (!time->has_date && (kind == TimesOf::requests ? std::abs(step) : -step) > kHalfADay)
      table.refuse(row.line, "the times seem to pass midnight. Give them with their dates");
    stamps.push_back(time->seconds);
  }
  return stamps;
}

/// The median, among times that differ. It is 0 if none do.
Timestamp usual_gap(std::vector<Timestamp> stamps) {
  std::ranges::sort(stamps);
  std::vector<Timestamp> gaps;
  for (std::size_t i = 1; i < stamps.size(); ++i) {
    if (stamps[i] > stamps[i - 1]) gaps.push_back(stamps[i] - stamps[i - 1]);
  }
  if (gaps.empty()) return 0;
  const auto middle = gaps.begin() + (std::ssize(gaps) - 1) / 2;
  std::ranges::nth_element(gaps, middle);
  return *middle;
}

/// The other unit that numbers without one may well be in. Null if they look like seconds.
const char* other_likely_unit(const std::vector<Timestamp>& numbers, TimesOf kind) {
  const Timestamp least = std::ranges::min(numbers);
  // Since 1970 there have been some 2e9 seconds, and since 1900, where spreadsheets start, some 45,000 days.
  if (least >= 1e11L) return "milliseconds, microseconds or nanoseconds";
  if (least >= 1e9L && least < 4e9L) return nullptr;
  const Timestamp gap = usual_gap(numbers);
  if (least > 40'000 && least < 55'000 && gap > 0 && gap < (kind == TimesOf::rates ? 0.1L : 1e-3L))
    return "a spreadsheet's days";
  if (kind == TimesOf::rates) {
    const bool is_whole_minutes = std::fmod(gap, 60.0L) == 0 && std::fmod(gap, 1000.0L) != 0;
    return gap >= 100 && !is_whole_minutes ? "milliseconds" : nullptr;
  }
  const bool are_whole =
      std::ranges::all_of(numbers, [](Timestamp number) { return number == std::floor(number); });
  return gap >= (are_whole ? 10 : 100) ? "milliseconds" : nullptr;
}

/// A log is nearly in the order of its times, and in no order of its durations.
bool are_in_no_order(const std::vector<Timestamp>& numbers) {
  std::size_t steps_back = 0;
  for (std::size_t i = 1; i < numbers.size(); ++i) steps_back += numbers[i] < numbers[i - 1] ? 1U : 0U;
  return steps_back >= 2 && 3 * steps_back >= numbers.size() - 1 && steps_back < numbers.size() - 1;
}

}  // namespace

std::optional<TimeColumn> find_time_column(const CsvTable& table) {
  // Our own results, as CSV, have other times too.
  if (const auto index = table.column({"scheduleds"})) return TimeColumn{*index, 1};
  std::optional<TimeColumn> found;
  const auto refuse_pair = [&](std::size_t one, std::size_t other) {
    table.refuse(
        table.header_line(),
        fmt::format("either {} or {} could say when to send. Keep one of the two columns, and name "
                    "it `time_s` or `time_ms`",
                    quote(table.heading(std::min(one, other))), quote(table.heading(std::max(one, other)))));
  };
  for (std::size_t index = 0; table.has_header() && index < table.width(); ++index) {
    std::optional<TimeColumn> column = time_column_named(table.name(index), index);
    if (!column) continue;
    if (found) refuse_pair(found->index, index);
    // A plural is no unit.
    const std::string heading = to_lower(table.heading(index));
    if (heading == "times" || heading == "timestamps" || heading == "starts")
      column->seconds_per_unit.reset();
    found = column;
  }
  if (!found) return std::nullopt;
  const std::string& sample = table.text(table.rows().front(), found->index);
  const std::optional<std::size_t> date = table.column({"date", "day"});
  if (is_time_of_day(sample)) found->date = date;
  if (!found->may_be_duration || sample.find(':') != std::string::npos) return found;
  const std::vector<std::string>& cells = table.rows().front().cells;
  for (std::size_t index = 0; index < cells.size(); ++index) {
    if (suggests_timestamps(table.name(index)) || parse_clock(cells[index])) refuse_pair(found->index, index);
  }
  return found;
}

std::vector<Timestamp> read_times(const CsvTable& table, const TimeColumn& column, TimesOf kind) {
  if (table.text(table.rows().front(), column.index).find(':') != std::string::npos)
    return read_clock_times(table, column, kind);
  std::vector<Timestamp> stamps;
  stamps.reserve(table.rows().size());
  const Timestamp seconds_per_unit = column.seconds_per_unit.value_or(1);
  for (const CsvTable::Row& row : table.rows())
    stamps.push_back(table.number(row, column.index) * seconds_per_unit);
  if (kind == TimesOf::requests && column.may_be_duration && table.width() > 1 && stamps.front() < 1e9L &&
      are_in_no_order(stamps)) {
    table.refuse(table.header_line(),
                 fmt::format("{} is in no order, so it may be how long each request took. If it is when to "
                             "send, name it `start_s` or `start_ms`",
                             quote(table.heading(column.index))));
  }
  if (const char* unit = column.seconds_per_unit ? nullptr : other_likely_unit(stamps, kind)) {
    table.refuse(table.has_header() ? table.header_line() : table.rows().front().line,
                 fmt::format("the times have no unit, and may be seconds or {}. In a first row, name their "
                             "column `time_s`, `time_ms`, `time_us` or `time_ns`",
                             unit));
  }
  return stamps;
}

}  // namespace fullwarp::load
