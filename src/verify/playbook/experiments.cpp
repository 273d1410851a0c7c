#include "verify/playbook/experiments.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/interrupt.hpp"
#include "base/run_records.hpp"
#include "base/text.hpp"
#include "compare/results/records.hpp"
#include "device/gpu/records.hpp"
#include "fullwarp/core/error.hpp"
#include "measure/timing.hpp"
#include "verify/gather/stored.hpp"
#include "verify/playbook/context_fit.hpp"
#include "verify/results/records.hpp"
#include "verify/results/results.hpp"
#include "verify/rules/facts.hpp"

namespace fullwarp::verify {
namespace {

std::string verdict_in_words(const records::Verdict& verdict, bool names_its_metric) {
  if (!verdict.ratio) return verdict.metric.value_or("") + ": B lacks it";
  const std::string unit = verdict.unit ? " " + *verdict.unit : "";
  const std::string interval =
      verdict.ratio_low ? fmt::format(" [{:.3g}, {:.3g}]", *verdict.ratio_low, verdict.ratio_high.value_or(0))
                        : "";
  const std::string warnings = verdict.warnings.empty() ? "" : "; " + join(verdict.warnings, ", ");
  return fmt::format("{}{} → {}{}, {:.3g}×{} ({}{})",
                     names_its_metric ? verdict.metric.value_or("") + " " : "",
                     format_figure(verdict.a_median.value_or(0)), format_figure(verdict.b_median.value_or(0)),
                     unit, *verdict.ratio, interval, verdict.result, warnings);
}

/// One figure against the advice is enough to refute it; all must bear it out.
ExperimentResult evaluate(const PlaybookClaim& claim, std::span<const records::Verdict> verdicts) {
  ExperimentResult outcome{.holds = true,
                           .ratio = verdicts.size() == 1 ? verdicts.front().ratio : std::nullopt};
  std::vector<std::string> parts;
  for (const records::Verdict& verdict : verdicts) {
    parts.push_back(
        verdict_in_words(verdict, verdicts.size() > 1 || verdict.metric.value_or("").starts_with('/')));
    if (verdict.result == name_of(measure::Result::inconclusive)) {
      if (outcome.holds == true) outcome.holds = std::nullopt;
    } else if (std::ranges::count(claim.holds_if, verdict.result) == 0) {
      outcome.holds = false;
    }
  }
  outcome.measured = join(parts, "; ");
  if (!outcome.holds)
    outcome.recommendation = "The noise hides the answer. Quieten the machine, or allow more runs.";
  return outcome;
}

ExperimentResult evaluate_probes(const PlaybookClaim& claim, const records::Probe& a, const records::Probe& b,
                                 bool from_two_runs = false) {
  for (const records::Probe* probe : {&a, &b}) {
    if (probe->data_ok == false || !(probe->value > 0))
      throw Error(probe->name + " gave wrong data, or no figure");
  }
  if (a.unit != b.unit && !(a.dtype && b.dtype))
    throw InvalidInput(fmt::format("{} and {} are in different units", a.name, b.name));
  const measure::StoredFigure first = figure_of(a);
  const measure::StoredFigure second = figure_of(b);
  measure::LogEstimate ratio = measure::unpaired_ratio(first.estimate, second.estimate);
  // A file that was written by hand has only values: they are judged as they stand, and that is said.
  const bool has_spread = ratio.degrees_of_freedom > 0;
  if (!has_spread) ratio = {ratio.value, 0, 1};
  records::Verdict verdict = compare::verdict_record(
      ratio,
      {.margin = claim.margin,
       .higher_is_better = first.higher_is_better,
       .looked_repeatedly = false,
       .between_runs = from_two_runs && has_spread ? std::max(first.between_runs, second.between_runs) : 1});
  if (!has_spread) {
    verdict.ratio_low.reset();
    verdict.warnings = {"no spread is known"};
  }
  if (first.is_disturbed() || second.is_disturbed()) {
    compare::withhold_result(verdict);
    verdict.warnings.emplace_back(records::warning::kDisturbed);
  }
  verdict.a_median = a.value;
  verdict.b_median = b.value;
  verdict.unit = b.unit;
  return evaluate(claim, {&verdict, 1});
}

const records::Probe* stored_probe(const Machine& machine, const ProbeRequest& request) {
  const auto found =
      std::ranges::find_if(machine.probes, [&](const records::Probe& probe) { return request.gave(probe); });
  return found == machine.probes.end() ? nullptr : &*found;
}

/// One side of a `SavedPair`.
struct SavedRun {
  records::Probe probe;
  records::Gpu gpu;
  /// The facts that the claim asks about and the file lacks.
  std::vector<std::string> unknown;
  bool is_incomplete = false;
};

class ExperimentRunner {
 public:
  ExperimentRunner(const PlaybookClaim& claim, const Variables& inputs, const ExperimentContext& context)
      : claim_(&claim), inputs_(&inputs), context_(&context) {}

  ExperimentResult operator()(const ProbePair& pair) const {
    const records::Probe a = probe_for(pair.a);
    return evaluate_probes(*claim_, a, probe_for(pair.b));
  }

  ExperimentResult operator()(const CommandPair& pair) const {
    if (context_->is_stored()) throw Unsupported("its commands must run on that machine itself");
    // A value is one word to the shell, whatever it holds.
    Variables quoted = *inputs_;
    for (auto& [name, value] : quoted) value = shell_line({&value, 1});
    compare::ExperimentOptions plan = pair.plan;
    plan.margin = claim_->margin;
    const compare::CommandComparison comparison(
        {{claim_->id + " A", compare::fill(pair.a, quoted), context_->environment},
         {claim_->id + " B", compare::fill(pair.b, quoted), context_->environment}},
        pair.metric, plan, pair.timeout);
    const compare::ComparisonResult compared =
        comparison.run([](const records::Sample&) {}, context_->progress);
    stop_if_interrupted();
    for (const records::Variant& side : compared.variants) {
      if (side.status != records::status::kError) continue;
      const std::string tail = last_lines(side.stderr_tail.value_or(""), 1);
      const std::string why = fmt::format("{} {}{}", quote(side.command.value_or("")),
                                          side.reason.value_or(""), tail.empty() ? "" : ": " + tail);
      context_->on_failed_command(
          {.id = "playbook",
           .status = records::status::kError,
           .message = fmt::format("A command of the claim {} failed: {}.", claim_->id, why),
           .remedy = "Make the command run in a terminal, or correct the playbook's inputs."});
      throw Error(why);
    }
    return evaluate(*claim_, compared.verdicts);
  }

  ExperimentResult operator()(const SavedPair& pair) const {
    const SavedRun a = read_saved(pair.before, pair.probe, pair.before_has);
    const SavedRun b = read_saved(pair.after, pair.probe, pair.after_has);
    if (a.gpu.uuid && b.gpu.uuid && a.gpu.uuid != b.gpu.uuid)
      throw InvalidInput("the two runs are of different cards");
    ExperimentResult outcome = evaluate_probes(*claim_, a.probe, b.probe, /*from_two_runs=*/true);
    if (a.gpu.memory_mib && b.gpu.memory_mib)
      outcome.measured += fmt::format("; memory {:.0f} → {:.0f} MiB", *a.gpu.memory_mib, *b.gpu.memory_mib);
    outcome.measured += "; not interleaved";
    if (a.is_incomplete) outcome.measured += "; A is from an incomplete run";
    if (b.is_incomplete) outcome.measured += "; B is from an incomplete run";
    if (!a.unknown.empty()) outcome.measured += "; unknown in A: " + join(a.unknown, ", ");
    if (!b.unknown.empty()) outcome.measured += "; unknown in B: " + join(b.unknown, ", ");
    return outcome;
  }

  ExperimentResult operator()(const FactTest& test) const {
    const Facts facts = facts_for_claims(*context_->machine);
    const std::optional<bool> holds = test.holds_when.hold_for(facts);
    if (!holds) throw Unsupported("unknown here: " + join(test.holds_when.unknown_in(facts), ", "));
    std::vector<std::string> parts;
    for (const auto& [name, condition] : test.holds_when.by_fact) {
      if (facts.contains(name)) parts.push_back(fmt::format("By rule, for {} {}.", name, facts.at(name)));
    }
    for (const std::string& id : test.findings) {
      const auto found = std::ranges::find(*context_->findings, id, &records::Finding::id);
      if (found != context_->findings->end()) parts.push_back(found->message.value_or(""));
    }
    return {holds, join(parts, " ")};
  }

  ExperimentResult operator()(const ContextTest& test) const {
    // What llama.cpp itself leaves on each GPU, for CUDA's context and its working buffers.
    constexpr double kReservedMib = 1024;
    const GgufHeader header = read_gguf_header(compare::fill(test.model, *inputs_));
    double usable = 0;
    for (const records::Gpu& gpu : context_->machine->gpus)
      usable += std::max(0.0, gpu.memory_mib.value_or(0) - kReservedMib) * kMiB;
    const ContextFit fit = fit_context(header, usable);
    const auto gibibytes = [](double bytes) { return format_figure(bytes / kGiB) + " GiB"; };
    const std::string needs =
        fmt::format("{} of weights, and {}{} of cache for the default {} tokens",
                    gibibytes(static_cast<double>(header.file_bytes)), fit.is_upper_bound ? "at most " : "",
                    gibibytes(fit.cache_bytes), fit.default_tokens);
    if (usable == 0) return {std::nullopt, needs + "; no GPU's memory is known"};
    ExperimentResult outcome{fit.fitting_tokens < fit.default_tokens,
                             fmt::format("{}; {} are usable, and {}{} tokens fit", needs, gibibytes(usable),
                                         fit.is_upper_bound ? "at least " : "", fit.fitting_tokens)};
    if (outcome.holds == false) return outcome;
    outcome.recommendation =
        fit.fitting_tokens == 0
            ? "The weights alone do not fit: take a smaller quantisation, or keep some layers on the CPU."
            : fmt::format("Pass -c {} or less, or quantise the cache.", fit.fitting_tokens);
    if (fit.is_upper_bound && fit.fitting_tokens > 0) outcome.holds = std::nullopt;
    return outcome;
  }

 private:
  [[nodiscard]] records::Probe probe_for(const ProbeRequest& request) const {
    if (const records::Probe* probe = stored_probe(*context_->machine, request)) return *probe;
    if (context_->is_stored())
      throw Unsupported(fmt::format("the file has no probe {}", quote(request.text())));
    return context_->run_probe(request);
  }

  [[nodiscard]] SavedRun read_saved(const std::string& file, const ProbeRequest& request,
                                    const Conditions& must_have) const {
    const std::string path = compare::fill(file, *inputs_);
    const Machine machine = read_machine(path, Rules::load());
    const records::Probe* probe = stored_probe(machine, request);
    if (probe == nullptr)
      throw InvalidInput(fmt::format("{} has no probe {}", quote(path), quote(request.text())));
    const records::Gpu* gpu = machine.gpu_of(*probe);
    const Facts facts = facts_of(machine, gpu);
    if (must_have.hold_for(facts) == false)
      throw InvalidInput(fmt::format("{} is not the run that it stands for ({})", quote(path),
                                     join(unmet(must_have, facts, "wanted"), "; ")));
    const bool is_incomplete = std::ranges::any_of(machine.gaps, [](const records::Finding& gap) {
      return gap.id == "incomplete" || gap.id == records::Finding::kInterrupted;
    });
    return {*probe, gpu == nullptr ? records::Gpu() : *gpu, must_have.unknown_in(facts), is_incomplete};
  }

  const PlaybookClaim* claim_;
  const Variables* inputs_;
  const ExperimentContext* context_;
};

}  // namespace

ExperimentResult run_claims_experiment(const PlaybookClaim& claim, const Variables& inputs,
                                       const ExperimentContext& context) {
  return std::visit(ExperimentRunner(claim, inputs, context), claim.experiment);
}

std::vector<std::string> templates_of(const PlaybookClaim& claim) {
  if (const auto* commands = std::get_if<CommandPair>(&claim.experiment)) return {commands->a, commands->b};
  if (const auto* saved = std::get_if<SavedPair>(&claim.experiment)) return {saved->before, saved->after};
  if (const auto* test = std::get_if<ContextTest>(&claim.experiment)) return {test->model};
  return {};
}

Facts facts_for_claims(const Machine& machine) {
  return facts_of(machine, machine.gpus.empty() ? nullptr : machine.gpus.data());
}

std::vector<std::string> unmet(const Conditions& conditions, const Facts& facts, std::string_view wanted_as) {
  std::vector<std::string> differences;
  for (const auto& [name, condition] : conditions.by_fact) {
    const auto fact = facts.find(name);
    if (fact != facts.end() && condition.holds_for(fact->second)) continue;
    differences.push_back(fmt::format("{}: {} {}, {} here", name, condition.text(), wanted_as,
                                      fact == facts.end() ? "unknown" : fact->second));
  }
  return differences;
}

}  // namespace fullwarp::verify
