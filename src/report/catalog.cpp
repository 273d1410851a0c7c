#include "report/catalog.hpp"

#include <algorithm>

#include "base/completeness.hpp"
#include "base/run_records.hpp"
#include "device/gpu/records.hpp"
#include "measure/records.hpp"

namespace fullwarp::report {

const RecordKind* Catalog::find(std::string_view kind) const {
  using namespace records;
  static const std::vector<RecordKind> shared =
      kinds_of<Environment, Gpu, Software, Finding, Benchmark, End>();
  if (const auto found = std::ranges::find(shared, kind, &RecordKind::name); found != shared.end())
    return &*found;
  for (const Provider& provider : providers) {
    const auto found = std::ranges::find(provider.kinds, kind, &RecordKind::name);
    if (found != provider.kinds.end()) return &*found;
  }
  return nullptr;
}

void Catalog::check(const Record& record) const {
  const std::string name = record.kind();
  if (name == records::kEnvironmentKind) static_cast<void>(record.as<records::ExpectedRecords>());
  if (const RecordKind* kind = find(name)) kind->check(record);
}

bool Catalog::is_result(const Record& record) const {
  const RecordKind* kind = find(record.kind());
  return kind != nullptr && kind->is_result(record);
}

std::optional<std::string> Catalog::describe_if_incomplete(const Run& run) const {
  std::optional<std::string> why = why_incomplete(run);
  for (const Provider& provider : providers) {
    if (!why || provider.work_done == nullptr) continue;
    if (const std::string done = provider.work_done(run); !done.empty()) *why += ". " + done;
  }
  return why;
}

}  // namespace fullwarp::report
