#include "base/completeness.hpp"

#include <fmt/core.h>

#include "base/run_records.hpp"

namespace fullwarp {
namespace {

constexpr const char* kLacksEnd = "incomplete";

std::string cause_of(const Run& run, const std::string& status) {
  if (status == kLacksEnd)
    return "the run has no end record, so it was cut short (by a kill, a crash or a full disk) or is still "
           "running";
  if (status == records::End::kInterrupted) return "the run was interrupted";
  const records::Text reason = run.all<records::End>().back().reason;
  return fmt::format("the run {}{}", status == records::End::kFailed ? "failed" : "ended as " + status,
                     reason ? " (" + *reason + ")" : "");
}

}  // namespace

std::string end_status(const Run& run) {
  if (const auto ends = run.all<records::End>(); !ends.empty()) return ends.back().status;
  const bool expects_end =
      !run.records.empty() && run.records.front().as<records::ExpectedRecords>().expects_end == true;
  if (run.has_cut_line || expects_end) return kLacksEnd;
  bool is_marked = false;
  run.for_each<records::Finding>(
      [&](const records::Finding& finding) { is_marked |= finding.id == records::Finding::kInterrupted; });
  return is_marked ? records::End::kInterrupted : "";
}

std::optional<std::string> why_incomplete(const Run& run) {
  const std::string status = end_status(run);
  if (status.empty() || status == records::End::kComplete) return std::nullopt;
  return "These results are incomplete: " + cause_of(run, status);
}

}  // namespace fullwarp
