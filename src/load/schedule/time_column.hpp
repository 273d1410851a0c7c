#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "load/schedule/csv_table.hpp"

// The times of a trace or of a file of rates. Each call throws `InvalidInput` where they could be read two
// ways.
namespace fullwarp::load {

/// Seconds since 1970 keep their nanoseconds only in this type.
using Timestamp = long double;

struct TimeColumn {
  std::size_t index = 0;
  /// Empty where the header names no unit. Seconds are then assumed, if the numbers look like seconds.
  std::optional<Timestamp> seconds_per_unit{};
  /// Its name, as `time` or `ms`, is also what logs call the time that a request took.
  bool may_be_duration = false;
  /// The column that has the day for a time of day.
  std::optional<std::size_t> date{};
};

enum class TimesOf : std::uint8_t { requests, rates };

/// Empty if the header has none.
[[nodiscard]] std::optional<TimeColumn> find_time_column(const CsvTable& table);

/// In seconds, one for each row.
[[nodiscard]] std::vector<Timestamp> read_times(const CsvTable& table, const TimeColumn& column,
                                                TimesOf kind);

}  // namespace fullwarp::load
