#include "survey/screen.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <functional>

#include "attention/results/results.hpp"
#include "base/text.hpp"
#include "report/cells.hpp"
#include "report/compose.hpp"
#include "report/formats/formats.hpp"
#include "report/sections/findings.hpp"
#include "report/sections/machine.hpp"
#include "report/timing_notes.hpp"
#include "verify/results/results.hpp"

namespace fullwarp::survey {

using namespace report;

namespace {

constexpr std::ptrdiff_t kScreenLines = 40;
constexpr std::size_t kScreenColumns = 110;

/// What is wrong, and the few skips that say why a whole part is missing. The remedies are recommendations.
Section problems_section(const FindingList& findings) {
  constexpr std::array<std::string_view, 5> kParts{"gpu", "probes", "torch", "run", "attention"};
  if (findings.rows().empty()) return {};
  Section section{.title = "Findings: " + findings.counts()};
  for (const records::Finding& row : findings.rows()) {
    const bool is_missing_part = row.status == records::status::kSkip &&
                                 (!findings.any_passed() || std::ranges::count(kParts, row.id) > 0);
    if (is_problem(row) || is_missing_part)
      section.facts.emplace_back(row.status, findings.subject(row) + ": " + row.message.value_or(""));
  }
  if (section.facts.empty()) section.notes.emplace_back("Nothing is wrong.");
  return section;
}

std::vector<std::string> attention_speed(const Run& run) {
  const std::optional<attn::FastestFlash> flash = attn::fastest_flash(run);
  if (!flash) return {};
  std::string sentence = "fullwarp's attention reaches " + figure_cell(flash->tflops, " TFLOP/s");
  for (const records::Probe& probe : run.all<records::Probe>()) {
    if (probe.name != records::Probe::kMatrixRate || probe.dtype != flash->dtype || probe.value <= 0)
      continue;
    sentence += fmt::format(", which is {} of the speed of a plain matrix multiply here",
                            percent_cell(flash->tflops, probe.value));
    break;
  }
  return {sentence + "."};
}

std::vector<std::string> timing_warnings(const Run& run) {
  const auto probes = run.all<records::Probe>();
  const auto measurements = run.all<records::Measurement>();
  std::vector<LabelledTiming> timings;
  timings.reserve(probes.size() + measurements.size());
  for (const records::Probe& probe : probes) timings.push_back({"", &probe.timing});
  for (const records::Measurement& measurement : measurements) timings.push_back({"", &measurement.timing});
  return warning_notes(timings, Detail::summary);
}

Section first_facts(Section section, std::size_t most) {
  if (section.facts.size() <= most) return section;
  section.title += fmt::format(" ({} more in the report)", section.facts.size() - most);
  section.facts.resize(most);
  return section;
}

/// Breaks long facts between words.
Section wrapped(Section section) {
  std::size_t indent = 0;
  for (const auto& [name, value] : section.facts) indent = std::max(indent, display_width(name) + 4);
  for (const auto& [name, value] : std::exchange(section.facts, {})) {
    section.facts.emplace_back(name, "");
    for (const std::string_view word : split(value, ' ')) {
      std::string& line = section.facts.back().second;
      if (line.empty() || indent + display_width(line) + 1 + display_width(word) <= kScreenColumns) {
        line.append(line.empty() ? "" : " ").append(word);
      } else {
        section.facts.emplace_back("", word);
      }
    }
  }
  return section;
}

}  // namespace

RunReport one_screen(const Catalog& catalog, const Run& run) {
  constexpr Detail kSummary = Detail::summary;
  const Section problems = problems_section(FindingList(run));
  const Section advice = advice_section(run, kSummary);
  const Section speeds = verify::probes_section(run, kSummary);
  Section attention = attn::attention_section(run, kSummary);
  std::ranges::move(attention_speed(run), std::back_inserter(attention.notes));
  const Section warnings{.title = "Uncertain figures", .notes = timing_warnings(run)};
  for (std::size_t most = 4;; --most) {
    RunReport screen{.title = run.source,
                     .sections = {incomplete_section(catalog, run), machine_section(run, kSummary),
                                  wrapped(first_facts(problems, most)), speeds, attention, warnings,
                                  wrapped(first_facts(advice, most))}};
    std::erase_if(screen.sections, std::mem_fn(&Section::empty));
    if (most == 1 || std::ranges::count(to_terminal({screen}, false), '\n') <= kScreenLines) return screen;
  }
}

std::vector<std::string> survey_verdict(const Run& run) {
  const auto all_advice = run.all<records::Recommendation>();
  if (all_advice.empty() && (run.count<records::Probe>() == 0 || run.count<records::Measurement>() == 0))
    return {};
  std::vector<std::string> speeds = verify::probes_verdict(run);
  std::ranges::move(attention_speed(run), std::back_inserter(speeds));
  std::vector<std::string> sentences = attn::attention_failures(run);
  sentences.push_back(join(speeds, " "));
  sentences.push_back(join(timing_warnings(run), " "));
  // The remedies for faults are in the findings' sentences.
  const auto gain =
      std::ranges::find_if(all_advice, [](const auto& advice) { return advice.gain.has_value(); });
  if (gain != all_advice.end())
    sentences.push_back("The change that gains most: " + describe_advice(*gain, Detail::everything));
  std::erase(sentences, "");
  return sentences;
}

}  // namespace fullwarp::survey
