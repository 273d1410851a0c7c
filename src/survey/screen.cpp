#include "survey/screen.hpp"

#include <algorithm>
#include <functional>

#include "attention/results/results.hpp"
#include "jobs/results/results.hpp"
#include "link/command/results.hpp"
#include "load/results/results.hpp"
#include "report/sections/sections.hpp"
#include "verify/results/results.hpp"

namespace fullwarp::survey {

using namespace report;

Chapter one_screen(const Catalog& catalog, const Run& run) {
  constexpr Detail kSummary = Detail::summary;
  Section rest{.title = "Other parts"};
  std::vector<Section> brief = load::load_sections(run, kSummary);
  brief.insert(brief.begin(), {link::link_section(run, kSummary), jobs::batch_section(run, kSummary)});
  for (const Section& part : brief) {
    if (!part.notes.empty()) rest.facts.emplace_back(part.title, part.notes.front());
  }
  std::map<std::string, double> matrix_rates;
  for (const records::Probe& probe : run.all<records::Probe>()) {
    if (probe.name == records::Probe::kMatrixRate && probe.dtype && probe.value)
      matrix_rates.emplace(*probe.dtype, *probe.value);
  }
  Chapter chapter{run.source,
                  {incomplete_section(catalog, run), machine_section(run, kSummary),
                   findings_section(run, kSummary), verify::ceilings_section(run, kSummary),
                   attn::summary_section(run, matrix_rates), rest, advice_section(run, kSummary)}};
  std::erase_if(chapter.sections, std::mem_fn(&Section::empty));
  return chapter;
}

}  // namespace fullwarp::survey
