#include "command/output_claim.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/failure.hpp"
#include "base/files.hpp"
#include "base/output_path.hpp"
#include "base/record.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "base/units.hpp"
#include "fullwarp/core/error.hpp"
#include "measure/records.hpp"

namespace fullwarp::command {
namespace {

std::string head_of(const std::string& path) {
  // An environment record holds the command line, which may be this long.
  std::string bytes(4 * kMiB, '\0');
  bytes.resize(File::open(path).read(bytes.data(), bytes.size()));
  return decode_text(std::move(bytes));
}

bool is_our_results(std::string_view head) {
  head = trim(head);
  if (head.starts_with(R"({"kind":"environment","schema":)")) return true;
  // A tool such as jq may have spelled it anew.
  bool is_environment = false;
  return !attempt([&] {
    const Record first = Record::parse(head.substr(0, head.find_first_of("\r\n")));
    std::int64_t schema = 0;
    first.read("schema", schema);
    is_environment = first.kind() == records::Environment::kKind;
  }) && is_environment;
}

bool is_our_html(std::string_view head) {
  constexpr std::size_t kBeforeTheStyle = 512;
  return head.starts_with("<!DOCTYPE html>") &&
         head.substr(0, kBeforeTheStyle).find("<title>fullwarp report</title>") != std::string_view::npos;
}

/// A page of notes about fullwarp may have the same title, but not the same first section.
bool is_our_markdown(std::string_view head) {
  const std::string_view title = trim(head.substr(0, head.find('\n')));
  const std::string_view rest = trim(head.substr(title.size()));
  const std::string_view section = trim(rest.substr(0, rest.find('\n')));
  return (title == "# fullwarp" || title.starts_with("# fullwarp: ")) &&
         (section == "## Machine" || section == "## Incomplete");
}

bool is_our_csv(std::string_view head) {
  return head.starts_with("run,run_file,run_hardware,") ||
         head.starts_with("run_number,run_file,run_hardware,");
}

bool is_our_timeline(std::string_view head) {
  return head.starts_with(R"({"displayTimeUnit":"ns","traceEvents":[)"
                          "\n");
}

/// A safetensors file with the one tensor `o`. Its JSON header follows eight bytes of length.
bool is_our_attention_output(std::string_view head) {
  constexpr std::size_t kLengthBytes = 8;
  if (head.size() < kLengthBytes) return false;
  const std::string_view header = head.substr(kLengthBytes, static_cast<unsigned char>(head.front()));
  std::vector<Record::Cell> tensors;
  return !attempt([&] { tensors = Record::parse(header).cells(); }) && tensors.size() == 1 &&
         tensors.front().key == "o";
}

/// Every format starts with the command line that made it. A job's own --dry-run comes later.
bool is_a_plan(std::string_view head) {
  const std::string_view command = head.substr(std::min(head.find("fullwarp run "), head.size()));
  return command.substr(0, command.find_first_of("\n<")).find(" --dry-run") != std::string_view::npos;
}

struct KnownKind {
  OutputKind kind;
  const char* name;
  bool (*matches)(std::string_view head);
};

constexpr auto kKnownKinds = std::to_array<KnownKind>({
    {OutputKind::results, "results", is_our_results},
    {OutputKind::html, "an HTML report", is_our_html},
    {OutputKind::markdown, "a Markdown report", is_our_markdown},
    {OutputKind::csv, "a CSV report", is_our_csv},
    {OutputKind::timeline, "a timeline", is_our_timeline},
    {OutputKind::attention_output, "attention's output", is_our_attention_output},
});

}  // namespace

void require_replaceable(const std::string& path, OutputKind kind) {
  if (std::error_code unreadable; std::filesystem::is_block_file(path, unreadable))
    throw InvalidInput(fmt::format("{} is a disk, and would be overwritten. Name a file", quote(path)));
  if (!holds_data(path)) return;
  const std::string head = head_of(path);
  const auto* const found =
      std::ranges::find_if(kKnownKinds, [&](const KnownKind& known) { return known.matches(head); });
  if (found != kKnownKinds.end() && found->kind == kind) return;
  throw InvalidInput(fmt::format(
      "{} {}, and would be overwritten with {}. Name another file for the output, or delete this one first",
      quote(path),
      found == kKnownKinds.end() ? "is not fullwarp's output" : std::string("holds ") + found->name,
      std::ranges::find(kKnownKinds, kind, &KnownKind::kind)->name));
}

void require_no_measurements(const std::string& path) {
  if (!holds_data(path) || is_a_plan(head_of(path))) return;
  throw InvalidInput(fmt::format(
      "{} holds measurements, and would be overwritten with a plan. Name another file for the dry run",
      quote(path)));
}

OutputClaim::OutputClaim(const std::optional<std::string>& path, OutputKind kind) {
  if (!path || path == "-") return;
  if (!is_a_stream(*path)) lock_.emplace(*path);
  require_replaceable(*path, kind);
}

}  // namespace fullwarp::command
