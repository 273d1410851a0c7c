#include "load/schedule/schedule_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <ctime>

#include "core/error_context.hpp"
#include "core/record.hpp"
#include "core/records/load.hpp"
#include "core/text.hpp"
#include "load/schedule/sheet.hpp"

namespace fullwarp::load {
namespace {

/// Seconds since 1970 keep their nanoseconds only in this type.
using Stamp = long double;

/// "2024-05-10T09:30:01.25Z", or "09:30:01.25" alone.
std::optional<Stamp> parse_clock(const std::string& text) {
  std::tm parts{.tm_mday = 1, .tm_year = 70};
  const char* rest = text.c_str();
  if (text.find('-') == 4) {
    rest = ::strptime(rest, "%Y-%m-%d", &parts);
    if (rest == nullptr || (*rest != 'T' && *rest != ' ')) return std::nullopt;
    ++rest;
  }
  rest = ::strptime(rest, "%H:%M:%S", &parts);
  if (rest == nullptr) return std::nullopt;
  Stamp fraction = 0;
  if (*rest == '.' || *rest == ',') {
    ++rest;
    for (Stamp place = 0.1L; *rest >= '0' && *rest <= '9'; place /= 10, ++rest)
      fraction += place * (*rest - '0');
  }
  if (*rest != '\0') rest = ::strptime(rest, "%z", &parts);
  if (rest == nullptr || *rest != '\0') return std::nullopt;
  const long zone = parts.tm_gmtoff;
  return static_cast<Stamp>(::timegm(&parts) - zone) + fraction;
}

struct TimeColumn {
  std::size_t index = 0;
  Stamp seconds_per_unit = 1;

  [[nodiscard]] Stamp read(const Sheet& sheet, const Sheet::Row& row) const {
    const std::string& text = sheet.text(row, index);
    if (text.find(':') == std::string::npos) return sheet.number(row, index) * seconds_per_unit;
    const std::optional<Stamp> stamp = parse_clock(text);
    if (!stamp)
      sheet.refuse(row.line,
                   quote(text) + " is not a time. Write seconds, 09:30:01 or 2024-05-10T09:30:01.25Z");
    return *stamp;
  }
};

std::optional<TimeColumn> find_time_column(const Sheet& sheet) {
  if (const auto index = sheet.column({"scheduleds", "second", "seconds", "sec", "times", "timestamps",
                                       "timestamp", "time", "t", "starts", "start", "offset"}))
    return TimeColumn{*index};
  if (const auto index = sheet.column({"timems", "timestampms", "ms"})) return TimeColumn{*index, 1e-3L};
  if (const auto index = sheet.column({"minute", "minutes"})) return TimeColumn{*index, 60};
  return std::nullopt;
}

struct RateColumns {
  std::size_t rate = 0;
  std::optional<TimeColumn> time{};
  std::optional<std::size_t> duration{};
  /// The column counts the requests of its whole row.
  bool is_count = false;
};

RateColumns find_rate_columns(const Sheet& sheet) {
  if (!sheet.has_header()) {
    if (sheet.width() > 2)
      sheet.refuse(sheet.rows().front().line,
                   "with more than two columns, a first row must name them: second, rate");
    return sheet.width() == 1 ? RateColumns{} : RateColumns{1, TimeColumn{}};
  }
  const auto rate = sheet.column({"rate", "rates", "rps", "qps", "requestspersecond", "requestss", "reqs"});
  const auto count = sheet.column({"requests", "count"});
  if (!rate && !count) sheet.refuse(sheet.header_line(), "no column is named `rate`");
  RateColumns columns{rate.value_or(count.value_or(0)), find_time_column(sheet),
                      sheet.column({"duration", "durations"}), !rate};
  // Its rows might be minutes, or have gaps.
  if (sheet.width() > 1 && !columns.time && !columns.duration)
    sheet.refuse(sheet.header_line(), "no column beside the rate is named `second` or `duration`");
  return columns;
}

/// The stretches are the sheet's rows. A row's count becomes a rate only here, once its length is known.
void settle_rates(const Sheet& sheet, const RateColumns& columns, std::vector<Stretch>& stretches) {
  for (std::size_t i = 0; i < stretches.size(); ++i) {
    Stretch& stretch = stretches[i];
    const std::size_t line = sheet.rows()[i].line;
    if (columns.is_count && stretch.from_rate > 0) {
      if (stretch.seconds == 0)
        sheet.refuse(line, "its requests have no time. Give it a duration above zero");
      stretch.from_rate = stretch.to_rate /= stretch.seconds;
    }
    if (stretch.from_rate > kHighestRate)
      sheet.refuse(line, fmt::format("a rate cannot be over {:.0f} a second", kHighestRate));
  }
}

std::vector<Stamp> stamps_in_results(std::string_view text, const std::string& source) {
  std::vector<Stamp> stamps;
  std::optional<records::LoadKey> first_key;
  int runs = 0;
  std::size_t number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    if (trim(line).empty()) continue;
    with_context(fmt::format("{}:{}", source, number), [&] {
      const Record record = Record::parse(line);
      records::Text kind;
      record.read("kind", kind);
      if (kind == records::Environment::kKind) ++runs;
      if (kind && kind != records::Request::kKind) return;
      const auto request = record.as<records::Request>();
      if (!request.scheduled_s) throw InvalidInput("it has no `scheduled_s`");
      if (!first_key) first_key = request.key;
      if (runs > 1 || request.key != first_key)
        throw InvalidInput("the file holds several runs, steps or loads. Keep the requests of one");
      stamps.push_back(*request.scheduled_s);
    });
  }
  return stamps;
}

std::vector<Stamp> stamps_in_sheet(const Sheet& sheet) {
  std::optional<TimeColumn> time = find_time_column(sheet);
  if (!time && (sheet.has_header() || sheet.width() > 1))
    sheet.refuse(sheet.header_line(), "no column is named `time` or `time_ms`");
  std::vector<Stamp> stamps;
  stamps.reserve(sheet.rows().size());
  const TimeColumn column = time.value_or(TimeColumn{});
  for (const Sheet::Row& row : sheet.rows()) {
    const std::string& text = sheet.text(row, column.index);
    const Stamp stamp = column.read(sheet, row);
    constexpr Stamp kHalfADay = 12 * 3600;
    const bool has_no_date = text.find(':') < 3;
    if (!stamps.empty() && has_no_date && std::abs(stamp - stamps.back()) > kHalfADay)
      sheet.refuse(row.line, "the times seem to pass midnight. Give them with their dates");
    stamps.push_back(stamp);
  }
  return stamps;
}

}  // namespace

std::vector<Stretch> parse_rates(std::string bytes, const std::string& source) {
  const Sheet sheet(std::move(bytes), source);
  const RateColumns columns = find_rate_columns(sheet);
  std::vector<Stretch> stretches;
  Stamp before = 0;
  for (const Sheet::Row& row : sheet.rows()) {
    const auto rate = static_cast<double>(sheet.number(row, columns.rate));
    double seconds = 1;
    if (columns.duration) {
      seconds = static_cast<double>(sheet.number(row, *columns.duration));
      const Stamp start = columns.time ? columns.time->read(sheet, row) : before;
      if (!stretches.empty() && std::abs(start - before) > 1e-6L)
        sheet.refuse(row.line, "it does not start when the row before it ends");
      before = start + seconds;
    } else if (columns.time) {
      const Stamp start = columns.time->read(sheet, row);
      if (!stretches.empty() && start <= before)
        sheet.refuse(row.line, "its time is not after that of the row before");
      // The last row lasts as long as the one before it.
      seconds = static_cast<double>(stretches.empty() ? columns.time->seconds_per_unit : start - before);
      if (!stretches.empty()) stretches.back().seconds = seconds;
      before = start;
    }
    stretches.push_back({seconds, rate, rate});
  }
  settle_rates(sheet, columns, stretches);
  return stretches;
}

std::vector<Nanos> parse_trace(std::string bytes, const std::string& source) {
  std::string text = decode_text(std::move(bytes));
  std::vector<Stamp> stamps = trim(text).starts_with('{') ? stamps_in_results(text, source)
                                                          : stamps_in_sheet(Sheet(std::move(text), source));
  if (stamps.empty()) throw InvalidInput(source + ": it holds no `request` records");
  std::ranges::sort(stamps);
  if (stamps.back() - stamps.front() > kLongestTime.count())
    throw InvalidInput(source + ": it spans more than a year. For milliseconds, name the column `time_ms`");
  std::vector<Nanos> times;
  times.reserve(stamps.size());
  for (const Stamp stamp : stamps)
    times.push_back(to_nanos(Seconds(static_cast<double>(stamp - stamps.front()))));
  return times;
}

}  // namespace fullwarp::load
