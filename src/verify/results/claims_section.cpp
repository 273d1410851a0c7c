#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "verify/results/records.hpp"
#include "verify/results/results.hpp"

namespace fullwarp::verify {

using namespace report;

namespace {

std::string result_cell(std::string result) {
  std::ranges::replace(result, '_', ' ');
  return result;
}

}  // namespace

Section claims_section(const Run& run, Detail /*detail*/) {
  const auto claims = run.all<records::Claim>();
  if (claims.empty()) return {};
  const records::Claim& first = claims.front();
  Section section{.title = "Playbook " + first.playbook.value_or("")};
  // What all the claims share is said once.
  const bool one_context = std::ranges::count(claims, first.context_differences,
                                              &records::Claim::context_differences) == std::ssize(claims);
  const bool one_source =
      std::ranges::count(claims, first.source, &records::Claim::source) == std::ssize(claims);
  if (one_source && first.source) section.notes.push_back("Source: " + *first.source);
  if (one_context && !first.context_differences.empty())
    section.notes.push_back("This machine differs from the published one in " +
                            join(first.context_differences, "; ") + ".");

  Table table{.columns = {{"claim", kLeft}, {"result", kLeft}, {"", kLeft}, {"", kLeft}}};
  for (const records::Claim& claim : claims) {
    table.rows.push_back({claim.id.value_or(""), result_cell(claim.result), "advice", claim.advice});
    const auto add = [&](const std::string& label, const records::Text& text) {
      if (text && !text->empty()) table.rows.push_back({"", "", label, *text});
    };
    add("origin", claim.origin);
    add("published", claim.published);
    if (!one_source) add("source", claim.source);
    if (!one_context) add("differs in", join(claim.context_differences, "; "));
    add("measured here", claim.measured);
    add("what to do", claim.recommendation);
    for (std::size_t step = 0; step < claim.steps.size(); ++step)
      add(fmt::format("step {}", step + 1), claim.steps[step]);
  }
  section.add_table(std::move(table));
  return section;
}

}  // namespace fullwarp::verify
