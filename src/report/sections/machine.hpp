#pragma once

#include <string>

#include "base/run.hpp"
#include "report/document.hpp"

namespace fullwarp::report {

[[nodiscard]] Section machine_section(const Run& run, Detail detail);

/// "title: host", or only the title for a file from before runs named their host.
[[nodiscard]] std::string titled_with_host(const std::string& title, const Run& run);

}  // namespace fullwarp::report
