#include "attention/sweep/sweep.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "attention/results/records.hpp"
#include "attention/sweep/output_check.hpp"
#include "base/failure.hpp"
#include "base/interrupt.hpp"
#include "measure/records.hpp"
#include "measure/timer.hpp"
#include "measure/timing.hpp"

namespace fullwarp::attn {
namespace {

namespace status = records::status;

/// One back end on one case.
struct Entry {
  Backend* backend;
  records::Measurement record;

  [[nodiscard]] bool ok() const { return record.status == status::kOk; }

  void note(const std::optional<Failure>& failure) {
    record.status = failure ? failure->status : status::kOk;
    record.reason = failure ? std::optional(failure->reason) : std::nullopt;
  }
};

Entry measure_memory(Backend& backend, const Trial& trial) {
  Entry entry{&backend, {.shape = to_record(trial.shape), .backend = backend.name()}};
  entry.record.baseline_mib = to_mib(trial.inputs.bytes());
  entry.note(attempt([&] {
    const std::size_t extra = backend.extra_peak_bytes(trial);
    entry.record.extra_peak_mib = to_mib(extra);
    entry.record.peak_allocated_mib = to_mib(trial.inputs.bytes() + extra);
    entry.record.kernel = backend.kernel(trial.bench.device());
  }));
  return entry;
}

void time_together(const std::vector<Entry*>& entries, const Trial& trial,
                   const measure::Protocol& protocol) {
  std::vector<Entry*> ready;
  std::vector<measure::Workload> workloads;
  for (Entry* entry : entries) {
    entry->note(attempt([&] { workloads.push_back(entry->backend->workload(trial)); }));
    if (entry->ok()) ready.push_back(entry);
  }
  const auto outcomes =
      measure::time_in_turns(workloads, trial.bench.device(), trial.bench.stream(), protocol);
  for (std::size_t i = 0; i < ready.size(); ++i) {
    records::Measurement& record = ready[i]->record;
    if (const auto* timing = std::get_if<records::Timing>(&outcomes[i])) {
      record.timing = *timing;
      if (timing->median_ms) record.tflops = count_flops(trial.shape) / *timing->median_ms / 1e9;
    } else {
      ready[i]->note(std::get<Failure>(outcomes[i]));
    }
  }
}

/// A back end that fitted alone must not be blamed for the memory that its neighbours hold.
void time_all(std::vector<Entry>& entries, const Trial& trial, const measure::Protocol& protocol) {
  std::vector<Entry*> runnable;
  for (Entry& entry : entries) {
    if (entry.ok()) runnable.push_back(&entry);
  }
  time_together(runnable, trial, protocol);
  if (runnable.size() == 1) return;
  for (Entry* entry : runnable) {
    if (entry->record.status != status::kOutOfMemory) continue;
    time_together({entry}, trial, protocol);
    if (entry->ok()) entry->record.timing.warnings.emplace_back(records::warning::kTimedAlone);
  }
}

class OutputChecker {
 public:
  OutputChecker(const Trial& trial, const Inputs& on_host)
      : trial_(trial), bound_(rounding_bound(trial.shape, on_host)) {}

  records::OutputCheck check(const Entry& entry, Backend& reference) {
    records::OutputCheck check{.status = status::kSkip, .reason = "the back end gave no output"};
    if (entry.ok()) {
      const std::optional<Failure> failure = attempt([&] {
        if (!exact_.contains(reference.name()))
          exact_.emplace(reference.name(), reference.exact_output(trial_));
        check = check_output(entry.backend->output(trial_).floats(), exact_.at(reference.name()).floats(),
                             bound_);
      });
      if (failure) check.reason = "the check could not run: " + failure->reason;
      if (failure && failure->status == status::kError) check.status = status::kError;
    }
    check.shape = entry.record.shape;
    check.backend = entry.record.backend;
    check.reference = reference.name();
    return check;
  }

 private:
  const Trial& trial_;
  std::optional<double> bound_;
  std::map<std::string, Tensor> exact_;
};

void rank_against_peers(const std::vector<Entry>& entries, const Case& shape, Recorder& recorder) {
  const Entry* fastest = nullptr;
  for (const Entry& peer : entries) {
    if (!peer.ok() || is_fused_and_ours(peer.record.backend)) continue;
    if (fastest == nullptr || peer.record.timing.median_ms < fastest->record.timing.median_ms)
      fastest = &peer;
  }
  for (const Entry& ours : entries) {
    if (!is_fused_and_ours(ours.record.backend)) continue;
    records::Benchmark record{
        .name = describe(shape), .median_ms = ours.record.timing.median_ms, .backend = ours.record.backend};
    if (fastest != nullptr) {
      record.peer = fastest->record.backend;
      record.peer_median_ms = fastest->record.timing.median_ms;
    }
    recorder.add(record);
  }
}

void run_case(const Sweep& sweep, const Case& shape, const measure::Workbench& bench, Recorder& recorder) {
  Inputs drawn;
  Inputs placed;
  const Inputs& on_host = sweep.inputs != nullptr ? *sweep.inputs : drawn;
  const std::optional<Failure> failure = attempt([&] {
    if (sweep.inputs == nullptr) drawn = random_inputs(shape, sweep.seed);
    placed = place_inputs(on_host, shape, bench);
  });
  if (failure) {
    recorder.add(
        records::Case{to_record(shape), failure->status, "the inputs could not be made: " + failure->reason});
    return;
  }

  const Trial trial{shape, placed, bench};
  std::vector<Entry> entries;
  for (const auto& backend : sweep.backends) {
    stop_if_interrupted();
    entries.push_back(measure_memory(*backend, trial));
  }
  time_all(entries, trial, sweep.protocol);
  for (const Entry& entry : entries) recorder.add(entry.record);

  OutputChecker checker(trial, on_host);
  for (const Entry& entry : entries) {
    stop_if_interrupted();
    if (const auto reference = entry.backend->reference()) recorder.add(checker.check(entry, *reference));
  }
  if (sweep.rank) rank_against_peers(entries, shape, recorder);
}

template <class T>
std::optional<T> common_value(const std::vector<Case>& cases, std::optional<T> records::Shape::* field) {
  const std::optional<T> first = to_record(cases.front()).*field;
  return std::ranges::all_of(cases, [&](const Case& shape) { return to_record(shape).*field == first; })
             ? first
             : std::nullopt;
}

}  // namespace

void run_sweep(const Sweep& sweep, const measure::Workbench& bench, Recorder& recorder,
               const Progress& progress) {
  for (std::size_t i = 0; i < sweep.cases.size(); ++i) {
    stop_if_interrupted();
    progress(fmt::format("attention {}/{}: {}", i + 1, sweep.cases.size(), describe(sweep.cases[i])));
    run_case(sweep, sweep.cases[i], bench, recorder);
  }
}

records::AttentionSettings settings_of(const Sweep& sweep) {
  return {.batch = common_value(sweep.cases, &records::Shape::batch),
          .heads = common_value(sweep.cases, &records::Shape::heads),
          .dim = common_value(sweep.cases, &records::Shape::dim),
          .dtype = common_value(sweep.cases, &records::Shape::dtype),
          .causal = common_value(sweep.cases, &records::Shape::causal),
          .dropout = 0,
          .mode = "inference_forward",
          .warmup = sweep.protocol.warmup,
          .repeats = sweep.protocol.repeats,
          .intervals = sweep.protocol.intervals,
          .seed = sweep.inputs == nullptr ? records::Count(sweep.seed) : std::nullopt};
}

}  // namespace fullwarp::attn
