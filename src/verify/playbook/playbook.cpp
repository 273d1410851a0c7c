#include "verify/playbook/playbook.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error_context.hpp"
#include "base/files.hpp"
#include "base/names.hpp"
#include "base/text.hpp"

namespace fullwarp::verify {
namespace {

/// Reads a value's text, and puts its line in front of any complaint.
template <class Parse>
auto parsed(const Toml& value, Parse parse) {
  const std::string& text = value.text();
  return with_context(value.where(), [&] { return parse(text); });
}

Conditions conditions_at(const Toml& table, std::string_view key) {
  const Toml* found = table.find(key);
  return found == nullptr ? Conditions() : Conditions::read_checked(*found);
}

std::optional<int> count_at(const Toml& table, std::string_view key, int least) {
  constexpr int kMost = 1'000'000;
  const Toml* found = table.find(key);
  if (found == nullptr) return std::nullopt;
  const std::int64_t count = parsed(*found, parse_count);
  if (count < least || count > kMost) found->refuse(fmt::format("must be from {} to {}", least, kMost));
  return static_cast<int>(count);
}

std::optional<Seconds> duration_at(const Toml& table, std::string_view key) {
  const Toml* found = table.find(key);
  return found == nullptr ? std::nullopt : std::optional(parsed(*found, parse_duration));
}

bool flag_at(const Toml& table, std::string_view key) {
  return table.find(key) != nullptr && table.at(key).flag();
}

PlaybookInput read_input(const Toml& entry) {
  static constexpr auto kKinds =
      std::to_array<Named<PlaybookInput::Kind>>({{"text", PlaybookInput::Kind::text},
                                                 {"file", PlaybookInput::Kind::file},
                                                 {"program", PlaybookInput::Kind::program}});
  if (!entry.is_table()) return {entry.key(), entry.text()};
  entry.allow_only({"help", "kind", "default"});
  PlaybookInput input{
      .name = entry.key(), .help = entry.text_at("help").value_or(""), .value = entry.text_at("default")};
  if (const Toml* kind = entry.find("kind"))
    input.kind = parsed(*kind, [](const std::string& text) { return value_in(kKinds, "kind", text); });
  return input;
}

CommandPair read_commands(const Toml& table) {
  table.allow_only({"a", "b", "metric", "json", "llama_bench", "higher_is_better", "runs", "warmup",
                    "max_time", "timeout"});
  CommandPair pair{.a = table.at("a").text(),
                   .b = table.at("b").text(),
                   .metric = {table.text_at("metric"), table.text_at("json"), flag_at(table, "llama_bench")},
                   .plan = {.warmup = count_at(table, "warmup", 0),
                            .runs = count_at(table, "runs", 1),
                            .max_time = duration_at(table, "max_time"),
                            .higher_is_better = flag_at(table, "higher_is_better")},
                   .timeout = duration_at(table, "timeout")};
  const std::array chosen{pair.metric.regex.has_value(), pair.metric.json_pointer.has_value(),
                          pair.metric.llama_bench};
  if (std::ranges::count(chosen, true) > 1) table.refuse("may have only one of metric, json and llama_bench");
  // A fault in the metric shows now, not after the claims before it have run.
  with_context(table.where(), [&] {
    const compare::CommandComparison checked(compare::expand({{.command = pair.a}, {.command = pair.b}}, {}),
                                             pair.metric, pair.plan, pair.timeout);
  });
  return pair;
}

decltype(PlaybookClaim::experiment) read_experiment(const Toml& table) {
  const std::string& kind = table.key();
  if (kind == "commands") return read_commands(table);
  if (kind == "probes") {
    table.allow_only({"a", "b"});
    return ProbePair{parsed(table.at("a"), parse_request), parsed(table.at("b"), parse_request)};
  }
  if (kind == "saved") {
    table.allow_only({"a", "b", "probe", "a_has", "b_has"});
    return SavedPair{table.at("a").text(), table.at("b").text(), parsed(table.at("probe"), parse_request),
                     conditions_at(table, "a_has"), conditions_at(table, "b_has")};
  }
  if (kind == "facts") {
    table.allow_only({"holds_when", "findings"});
    return FactTest{Conditions::read_checked(table.at("holds_when")), table.texts_at("findings")};
  }
  table.allow_only({"model"});
  return ContextTest{table.at("model").text()};
}

PlaybookClaim read_claim(const Toml& table, const Toml& root) {
  table.allow_only({"id", "advice", "origin", "source", "published", "context", "needs", "steps", "if_holds",
                    "if_not", "holds_if", "margin", "probes", "commands", "saved", "facts", "context_fit"});
  // A context may name what we cannot look up, such as a cooler.
  const Toml* context = (table.find("context") == nullptr ? root : table).find("context");
  PlaybookClaim claim{.id = table.at("id").text(),
                      .advice = table.at("advice").text(),
                      .origin = table.text_at("origin"),
                      .source = (table.find("source") == nullptr ? root : table).text_at("source"),
                      .published = table.text_at("published"),
                      .if_holds = table.text_at("if_holds"),
                      .if_not = table.text_at("if_not"),
                      .context = context == nullptr ? Conditions() : Conditions::read(*context),
                      .needs = conditions_at(table, "needs"),
                      .steps = table.texts_at("steps")};
  std::vector<const Toml*> experiments;
  for (const char* kind : {"probes", "commands", "saved", "facts", "context_fit"}) {
    if (const Toml* found = table.find(kind)) experiments.push_back(found);
  }
  if (experiments.size() != 1)
    table.refuse("needs exactly one of probes, commands, saved, facts and context_fit");
  claim.experiment = read_experiment(*experiments.front());
  for (const Toml& result : table.list_at("holds_if")) {
    claim.holds_if.push_back(name_of(parsed(result, measure::parse_result)));
    if (claim.holds_if.back() == name_of(measure::Result::inconclusive))
      result.refuse("may have better, worse and same");
  }
  if (claim.holds_if.empty()) claim.holds_if = {name_of(measure::Result::better)};
  if (const Toml* margin = table.find("margin")) claim.margin = parsed(*margin, parse_percent);
  return claim;
}

}  // namespace

Playbook Playbook::parse(std::string bytes, const std::string& source) {
  const Toml root = Toml::parse(std::move(bytes), source);
  root.allow_only({"version", "name", "source", "context", "inputs", "claim"});
  Playbook playbook{.name = root.text_at("name").value_or(source)};
  if (const Toml* inputs = root.find("inputs")) {
    for (const Toml& entry : inputs->members()) playbook.inputs.push_back(read_input(entry));
  }
  std::set<std::string> ids;
  for (const Toml& table : root.list_at("claim")) {
    if (!ids.insert(playbook.claims.emplace_back(read_claim(table, root)).id).second)
      table.at("id").refuse("is that of an earlier claim");
  }
  if (playbook.claims.empty()) root.refuse("has no [[claim]]");
  return playbook;
}

Playbook Playbook::load(const std::string& name_or_path) {
  if (name_or_path == "general") return parse(std::string(general_playbook()), name_or_path);
  if (name_or_path == "v100") return parse(std::string(v100_playbook()), name_or_path);
  if (std::error_code unreadable; !std::filesystem::exists(name_or_path, unreadable))
    throw InvalidInput(fmt::format("{} is no file, and no built-in playbook.{} Those are: general, v100",
                                   quote(name_or_path),
                                   suggestion(name_or_path, std::vector<std::string>{"general", "v100"})));
  return parse(read_file(name_or_path, kMiB), printable(name_or_path));
}

void Playbook::set(const std::string& input, const std::string& value) {
  const auto found =
      std::ranges::find_if(inputs, [&](const PlaybookInput& one) { return input == one.name; });
  if (found != inputs.end()) {
    found->value = value;
    return;
  }
  std::vector<std::string> known;
  known.reserve(inputs.size());
  for (const PlaybookInput& one : inputs) known.push_back(one.name);
  throw InvalidInput(fmt::format("the playbook has no input {}.{} It has: {}", quote(input),
                                 suggestion(input, known), known.empty() ? "none" : join(known, ", ")));
}

}  // namespace fullwarp::verify
