#include "link/command/results.hpp"

namespace fullwarp::link {

report::Provider results_provider() {
  return {.kinds = report::kinds_of<records::Channel, records::Weights>(),
          .sections =
              [](const Run& run, report::Detail /*detail*/) {
                return std::vector{benchmarks_section(run), channels_section(run), weights_section(run)};
              },
          .verdict = link_verdict,
          .figures = stored_figures};
}

}  // namespace fullwarp::link
