#include "link/command/results.hpp"

namespace fullwarp::link {

report::Provider results_provider() {
  using namespace records;
  return {.kinds = report::kinds_of<Channel>(),
          .sections =
              [](const Run& run, report::Detail detail) {
                return std::vector{link_section(run, detail), channels_section(run, detail)};
              },
          .figures = stored_figures};
}

}  // namespace fullwarp::link
