#include "load/results/results.hpp"

namespace fullwarp::load {

report::Provider results_provider() {
  using namespace records;
  return {.kinds = report::kinds_of<Request, Second, Telemetry, Summary, Capacity, Client>(),
          .sections =
              [](const Run& run, report::Detail detail) {
                std::vector sections = load_sections(run, detail);
                sections.insert(sections.begin(), clients_section(run, detail));
                return sections;
              },
          .verdict = load_verdict,
          .figures = stored_figures};
}

}  // namespace fullwarp::load
