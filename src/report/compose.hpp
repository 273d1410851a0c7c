#pragma once

#include <cstdint>
#include <span>

#include "core/run.hpp"
#include "report/document.hpp"

namespace fullwarp::report {

enum class Detail : std::uint8_t {
  /// One screen, for the survey.
  summary,
  /// Every figure.
  figures,
  /// Every figure, and a table of the context of each.
  everything,
};

[[nodiscard]] Document compose(std::span<const Run> runs, Detail detail);

/// Throws `InvalidInput` if a record of a kind that we know has a field that we cannot read.
void check_record(const Record& record);

}  // namespace fullwarp::report
