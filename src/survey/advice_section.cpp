#include <fmt/core.h>

#include "base/units.hpp"
#include "survey/records.hpp"
#include "survey/screen.hpp"

namespace fullwarp::survey {

using namespace report;

std::string describe_advice(const records::Recommendation& advice, Detail detail) {
  // On one screen, the finding itself is in view.
  const bool repeats_a_finding = detail == Detail::summary && advice.evidence.starts_with(advice.id + ":");
  std::string why = repeats_a_finding ? advice.id : advice.evidence;
  if (why.ends_with('.')) why.pop_back();
  return advice.gain
             ? fmt::format("{} That was {}× as fast: {}.", advice.action, format_figure(*advice.gain), why)
             : fmt::format("{} ({})", advice.action, why);
}

Section advice_section(const Run& run, Detail detail) {
  Section section{.title = "What to change first"};
  for (const records::Recommendation& advice : run.all<records::Recommendation>())
    section.facts.emplace_back(fmt::format("{}.", section.facts.size() + 1), describe_advice(advice, detail));
  return section;
}

}  // namespace fullwarp::survey
