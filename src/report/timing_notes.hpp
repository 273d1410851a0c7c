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

/// One line on the cache, clocks and power, and one for each kind of warning, with its remedy.
/// `time_flag` is what gives these figures more time, if anything does.
[[nodiscard]] std::vector<std::string> timing_notes(const std::vector<LabelledTiming>& timings, Detail detail,
                                                    std::string_view time_flag = {});

[[nodiscard]] Table context_table(const std::vector<LabelledTiming>& timings);

}  // namespace fullwarp::report
