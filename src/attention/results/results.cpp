#include "attention/results/results.hpp"

namespace fullwarp::attn {

report::Provider results_provider() {
  using namespace records;
  return {.kinds = report::kinds_of<Measurement, OutputCheck, Case>(),
          .sections =
              [](const Run& run, report::Detail detail) {
                return std::vector{attention_section(run, detail), benchmark_section(run, detail)};
              },
          .figures = stored_figures};
}

}  // namespace fullwarp::attn
