#include "compare/results/results.hpp"

namespace fullwarp::compare {

report::Provider results_provider() {
  return {.kinds = report::kinds_of<records::Sample, records::Variant, records::Verdict>(),
          .sections =
              [](const Run& run, report::Detail detail) {
                return std::vector{variants_section(run, detail), verdicts_section(run, detail)};
              },
          .figures = stored_figures};
}

}  // namespace fullwarp::compare
