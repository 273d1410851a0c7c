#include "report/screen.hpp"

#include <algorithm>
#include <functional>

#include "report/sections/load.hpp"
#include "report/sections/sections.hpp"

namespace fullwarp::report {

Chapter one_screen(const Run& run) {
  constexpr Detail kSummary = Detail::summary;
  Section rest{.title = "Other parts"};
  std::vector<Section> brief = load_sections(run, kSummary);
  brief.insert(brief.begin(), {link_section(run, kSummary), batch_section(run, kSummary)});
  for (const Section& part : brief) {
    if (!part.notes.empty()) rest.facts.emplace_back(part.title, part.notes.front());
  }
  Chapter chapter{run.source,
                  {incomplete_section(run, kSummary), machine_section(run, kSummary),
                   findings_section(run, kSummary), ceilings_section(run, kSummary),
                   attention_section(run, kSummary), rest, advice_section(run, kSummary)}};
  std::erase_if(chapter.sections, std::mem_fn(&Section::empty));
  return chapter;
}

}  // namespace fullwarp::report
