#include "report/compose.hpp"

#include <algorithm>
#include <functional>

#include "core/records/attention.hpp"
#include "core/records/cluster.hpp"
#include "core/records/compare.hpp"
#include "core/records/end.hpp"
#include "core/records/link.hpp"
#include "core/records/share.hpp"
#include "core/records/survey.hpp"
#include "core/records/verify.hpp"
#include "report/abridge.hpp"
#include "report/screen.hpp"
#include "report/sections/load.hpp"
#include "report/sections/sections.hpp"

namespace fullwarp::report {
namespace {

template <class... Structs>
void check_as_one_of(const Record& record) {
  const std::string kind = record.kind();
  ((kind == Structs::kKind ? static_cast<void>(record.as<Structs>()) : void()), ...);
}

}  // namespace

Document compose(std::span<const Run> runs, Detail detail) {
  Document document;
  Abridger abridger;
  for (const Run& run : runs) {
    if (abridger.is_full()) {
      document.back().sections.push_back(left_out(runs.size() - document.size(), "runs"));
      break;
    }
    if (detail == Detail::summary) {
      document.push_back(one_screen(run));
      continue;
    }
    Chapter& chapter = document.emplace_back(Chapter{.title = run.source});
    chapter.sections.push_back(incomplete_section(run, detail));
    for (const auto make :
         {machine_section, advice_section, ceilings_section, attention_section, benchmark_section,
          link_section, channels_section, variants_section, verdicts_section, clients_section})
      chapter.sections.push_back(make(run, detail));
    std::ranges::move(load_sections(run, detail), std::back_inserter(chapter.sections));
    for (const auto make : {plan_section, batch_section, steering_section, profiles_section, fleet_section,
                            findings_section, claims_section})
      chapter.sections.push_back(make(run, detail));
    std::erase_if(chapter.sections, std::mem_fn(&Section::empty));
    abridger.shorten(chapter);
  }
  return document;
}

void check_record(const Record& record) {
  using namespace records;
  if (record.kind() == Environment::kKind) static_cast<void>(record.as<Outline>());
  check_as_one_of<End>(record);
  check_as_one_of<Environment, Gpu, Probe, Software, Finding, Claim, Measurement, OutputCheck, Case,
                  Benchmark, Sample, Variant, Verdict, Request, Second, Telemetry, Summary, Capacity, Channel,
                  Profile, PlannedJob, Job, Batch, Steering, Node, Client, Recommendation>(record);
}

}  // namespace fullwarp::report
