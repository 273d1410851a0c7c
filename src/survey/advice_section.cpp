#include <fmt/core.h>

#include "base/units.hpp"
#include "survey/records.hpp"
#include "survey/screen.hpp"

namespace fullwarp::survey {

using namespace report;

Section advice_section(const Run& run, Detail detail) {
  constexpr std::size_t kMostOnScreen = 4;
  const std::vector<records::Recommendation> all = run.all<records::Recommendation>();
  Section section{.title = "Change first"};
  for (const records::Recommendation& advice : all) {
    if (detail == Detail::summary && section.facts.size() == kMostOnScreen) break;
    // On one screen, the finding itself is in view.
    const bool repeats_a_finding = detail == Detail::summary && advice.evidence.starts_with(advice.id + ":");
    std::string why = repeats_a_finding ? advice.id : advice.evidence;
    if (why.ends_with('.')) why.pop_back();
    section.facts.emplace_back(
        fmt::format("{}.", section.facts.size() + 1),
        advice.gain ? fmt::format("{} {}×: {}.", advice.action, format_figure(*advice.gain), why)
                    : fmt::format("{} ({})", advice.action, why));
  }
  if (section.facts.size() < all.size())
    section.title += fmt::format(" ({} more in the report)", all.size() - section.facts.size());
  return section;
}

}  // namespace fullwarp::survey
