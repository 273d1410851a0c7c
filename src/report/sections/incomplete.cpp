#include "core/completeness.hpp"
#include "report/sections/sections.hpp"

namespace fullwarp::report {

Section incomplete_section(const Run& run, Detail /*detail*/) {
  Section section{.title = "Incomplete"};
  if (const std::optional<std::string> why = why_incomplete(run)) section.notes.push_back(*why + ".");
  return section;
}

}  // namespace fullwarp::report
