#include "verify/results/results.hpp"

namespace fullwarp::verify {

report::Provider results_provider() {
  using namespace records;
  return {.kinds = report::kinds_of<Probe, Claim, Node>(),
          .sections =
              [](const Run& run, report::Detail detail) {
                return std::vector{ceilings_section(run, detail), fleet_section(run, detail)};
              },
          .closing_sections = [](const Run& run,
                                 report::Detail detail) { return std::vector{claims_section(run, detail)}; },
          .figures = stored_figures};
}

}  // namespace fullwarp::verify
