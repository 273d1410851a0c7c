#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "measure/timing.hpp"
#include "report/document.hpp"

namespace fullwarp::report {

struct LabelledTiming {
  std::string label;
  const records::Timing* timing;
};

/// "±0.3%": half the width of the median's confidence interval.
[[nodiscard]] std::string uncertainty_cell(const records::Timing& timing);

/// A few plain words for each of a timing's warnings.
[[nodiscard]] std::string warnings_cell(std::vector<std::string> warnings);

/// A sentence for each kind of warning. `time_flag` is what gives these figures more time, if anything does.
[[nodiscard]] std::vector<std::string> warning_notes(const std::vector<LabelledTiming>& timings,
                                                     Detail detail, std::string_view time_flag = {});

/// Adds a note on the cache, clocks and power; and with more detail, the warnings and a table of the context.
void add_timing_notes(const std::vector<LabelledTiming>& timings, Detail detail, Section& section,
                      std::string_view time_flag = {});

}  // namespace fullwarp::report
