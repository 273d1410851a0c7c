#include "report/compose.hpp"

#include <algorithm>
#include <functional>

#include "report/abridge.hpp"
#include "report/sections/sections.hpp"

namespace fullwarp::report {

namespace {

Chapter chapter_of(const Catalog& catalog, const Run& run, Detail detail) {
  Chapter chapter{run.source, {incomplete_section(catalog, run), machine_section(run, detail)}};
  const auto add = [&](auto Provider::* sections) {
    for (const Provider& provider : catalog.providers) {
      if (provider.*sections != nullptr)
        std::ranges::move((provider.*sections)(run, detail), std::back_inserter(chapter.sections));
    }
  };
  add(&Provider::sections);
  chapter.sections.push_back(findings_section(run, detail));
  add(&Provider::closing_sections);
  std::erase_if(chapter.sections, std::mem_fn(&Section::empty));
  return chapter;
}

}  // namespace

Document compose(const Catalog& catalog, std::span<const Run> runs, Detail detail) {
  Document document;
  Abridger abridger;
  for (const Run& run : runs) {
    if (abridger.is_full()) {
      document.back().sections.push_back(left_out(runs.size() - document.size(), "runs"));
      break;
    }
    abridger.shorten(document.emplace_back(chapter_of(catalog, run, detail)));
  }
  return document;
}

}  // namespace fullwarp::report
