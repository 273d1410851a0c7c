#include "report/sections/sections.hpp"

namespace fullwarp::report {

Section incomplete_section(const Catalog& catalog, const Run& run) {
  Section section{.title = "Incomplete"};
  if (const std::optional<std::string> why = catalog.describe_if_incomplete(run))
    section.notes.push_back(*why + ".");
  return section;
}

}  // namespace fullwarp::report
