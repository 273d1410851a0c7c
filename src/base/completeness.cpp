#include "base/completeness.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/run_records.hpp"

namespace fullwarp {
namespace {

constexpr const char* kLacksEnd = "incomplete";

records::Outline outline_of(const Run& run) {
  return run.records.empty() ? records::Outline() : run.records.front().as<records::Outline>();
}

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
  if (run.has_cut_line || outline_of(run).expects_end == true) return kLacksEnd;
  const bool is_marked =
      std::ranges::count(run.all<records::Finding>(), std::string(records::Finding::kInterrupted),
                         &records::Finding::id) > 0;
  return is_marked ? records::End::kInterrupted : "";
}

std::optional<std::string> why_incomplete(const Run& run) {
  const std::string status = end_status(run);
  if (status.empty() || status == records::End::kComplete) return std::nullopt;
  return "These results are incomplete: " + cause_of(run, status);
}

}  // namespace fullwarp
