#pragma once

#include "core/run.hpp"
#include "report/compose.hpp"
#include "report/document.hpp"

// Each is empty when the run has none of its records.
namespace fullwarp::report {

[[nodiscard]] Section incomplete_section(const Run& run, Detail detail);
[[nodiscard]] Section machine_section(const Run& run, Detail detail);
[[nodiscard]] Section ceilings_section(const Run& run, Detail detail);
[[nodiscard]] Section attention_section(const Run& run, Detail detail);
[[nodiscard]] Section benchmark_section(const Run& run, Detail detail);
[[nodiscard]] Section link_section(const Run& run, Detail detail);
[[nodiscard]] Section channels_section(const Run& run, Detail detail);
[[nodiscard]] Section variants_section(const Run& run, Detail detail);
[[nodiscard]] Section verdicts_section(const Run& run, Detail detail);
[[nodiscard]] Section plan_section(const Run& run, Detail detail);
[[nodiscard]] Section batch_section(const Run& run, Detail detail);
[[nodiscard]] Section steering_section(const Run& run, Detail detail);
[[nodiscard]] Section profiles_section(const Run& run, Detail detail);
[[nodiscard]] Section clients_section(const Run& run, Detail detail);
[[nodiscard]] Section fleet_section(const Run& run, Detail detail);
[[nodiscard]] Section findings_section(const Run& run, Detail detail);
[[nodiscard]] Section advice_section(const Run& run, Detail detail);
[[nodiscard]] Section claims_section(const Run& run, Detail detail);

}  // namespace fullwarp::report
