#include "load/schedule/schedule_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/error_context.hpp"
#include "base/record.hpp"
#include "base/run_records.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "load/results/records.hpp"
#include "load/schedule/time_column.hpp"
#include "measure/records.hpp"

namespace fullwarp::load {
namespace {

std::optional<std::size_t> find_rate_column(const Sheet& sheet) {
  return sheet.column({"rate", "rates", "rps", "qps", "requestspersecond", "requestss", "reqs"});
}

/// Without a header, two columns are a time and a rate only if they cannot be something else.
void require_times_beside_rates(const Sheet& sheet) {
  const Sheet::Row& first = sheet.rows().front();
  if (sheet.text(first, 0).find(':') != std::string::npos) return;
  const Stamp start = sheet.number(first, 0);
  if (start == 0 || start >= 1e9L) return;
  const auto all_have = [&](std::size_t digits) {
    return std::ranges::all_of(sheet.rows(),
                               [&](const Sheet::Row& row) { return sheet.text(row, 1).size() == digits; });
  };
  if (sheet.separator() == ',' && (all_have(1) || all_have(3)))
    sheet.refuse(first.line,
                 "each row may be a time and a rate, or one number with a comma. Add a first row: "
                 "`second,rate`, or `rate`");
  if (start != 1)
    sheet.refuse(
        first.line,
        "the first column may be times or durations. Add a first row: `second,rate`, or `duration,rate`");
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
    if (sheet.width() == 2) require_times_beside_rates(sheet);
    return sheet.width() == 1 ? RateColumns{} : RateColumns{1, TimeColumn{}};
  }
  const auto rate = find_rate_column(sheet);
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
  bool lacks_end = false;
  std::size_t number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    if (trim(line).empty()) continue;
    with_context(fmt::format("{}:{}", source, number), [&] {
      const Record record = Record::parse(line);
      records::Text kind;
      record.read("kind", kind);
      if (kind == records::Environment::kKind) {
        ++runs;
        lacks_end = record.as<records::Outline>().expects_end == true;
      }
      if (kind == records::End::kKind) lacks_end = false;
      if (kind && kind != records::Request::kKind) return;
      const auto request = record.as<records::Request>();
      if (!request.scheduled_s) throw InvalidInput("it has no `scheduled_s`");
      if (!first_key) first_key = request.key;
      if (runs > 1 || request.key != first_key)
        throw InvalidInput("the file holds several runs, steps or loads. Keep the requests of one");
      stamps.push_back(*request.scheduled_s);
    });
  }
  if (lacks_end)
    throw InvalidInput(source +
                       ": the run has no end record, so it was cut short and lacks the requests that were in "
                       "flight. To replay the others, remove the file's first line");
  return stamps;
}

std::vector<Stamp> stamps_in_sheet(const Sheet& sheet) {
  const std::optional<TimeColumn> time = find_time_column(sheet);
  if (!time && (sheet.has_header() || sheet.width() > 1))
    sheet.refuse(sheet.header_line(), "no column is named `time_s` or `time_ms`");
  if (const auto rate = find_rate_column(sheet); rate || sheet.column({"requests", "count"}))
    sheet.refuse(sheet.header_line(),
                 "it has a column of rates or counts, and a trace sends one request a row. Give the file to "
                 "--schedule, or remove that column");
  return read_times(sheet, time.value_or(TimeColumn{}), TimesOf::requests);
}

}  // namespace

std::vector<Stretch> parse_rates(std::string bytes, const std::string& source) {
  const Sheet sheet(std::move(bytes), source);
  const RateColumns columns = find_rate_columns(sheet);
  std::vector<Stretch> stretches;
  const std::vector<Stamp> starts =
      columns.time ? read_times(sheet, *columns.time, TimesOf::rates) : std::vector<Stamp>();
  Stamp before = 0;
  for (const Sheet::Row& row : sheet.rows()) {
    const auto rate = static_cast<double>(sheet.number(row, columns.rate));
    double seconds = 1;
    if (columns.duration) {
      seconds = static_cast<double>(sheet.number(row, *columns.duration));
      const Stamp start = columns.time ? starts[stretches.size()] : before;
      if (!stretches.empty() && std::abs(start - before) > 1e-6L)
        sheet.refuse(row.line, "it does not start when the row before it ends");
      before = start + seconds;
    } else if (columns.time) {
      const Stamp start = starts[stretches.size()];
      if (!stretches.empty() && start <= before)
        sheet.refuse(row.line, "its time is not after that of the row before");
      // The last row lasts as long as the one before it.
      seconds = static_cast<double>(stretches.empty() ? columns.time->seconds_per_unit.value_or(1)
                                                      : start - before);
      if (!stretches.empty()) stretches.back().seconds = seconds;
      before = start;
    }
    stretches.push_back({seconds, rate, rate});
  }
  settle_rates(sheet, columns, stretches);
  return stretches;
}

std::vector<Nanos> parse_trace(std::string bytes, const std::string& source) {
  std::string text = require_text(std::move(bytes), source);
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
