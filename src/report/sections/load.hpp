#pragma once

#include <vector>

#include "core/records/load.hpp"
#include "core/run.hpp"
#include "report/compose.hpp"
#include "report/document.hpp"

namespace fullwarp::report {

/// Empty when the run has no load.
[[nodiscard]] std::vector<Section> load_sections(const Run& run, Detail detail);

/// The table of seconds and its charts. A long run's seconds are folded into fewer rows.
void add_seconds(const std::vector<records::Second>& seconds,
                 const std::vector<records::Telemetry>& telemetry, Section& section);

[[nodiscard]] Section telemetry_section(const std::vector<records::Telemetry>& telemetry);

}  // namespace fullwarp::report
