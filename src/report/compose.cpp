#include "report/compose.hpp"

#include "core/records/attention.hpp"
#include "core/records/compare.hpp"
#include "core/records/verify.hpp"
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
  for (const Run& run : runs) {
    Chapter& chapter = document.emplace_back(Chapter{.title = run.source});
    for (const auto make : {machine_section, ceilings_section, attention_section, benchmark_section,
                            variants_section, verdicts_section, findings_section, claims_section}) {
      if (Section section = make(run, detail); !section.empty())
        chapter.sections.push_back(std::move(section));
    }
  }
  return document;
}

void check_record(const Record& record) {
  using namespace records;
  check_as_one_of<Environment, Gpu, Probe, Software, Finding, Claim, Measurement, OutputCheck, Case,
                  Benchmark, Sample, Variant, Verdict>(record);
}

}  // namespace fullwarp::report
