#include "attention/sweep/sweep.hpp"

#include <fmt/core.h>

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
struct BackendRun {
  Backend* backend;
  records::Measurement record;

  [[nodiscard]] bool ok() const { return record.status == status::kOk; }

  void set_status(const std::optional<Failure>& failure) {
    record.status = failure ? failure->status : status::kOk;
    record.reason = failure ? std::optional(failure->reason) : std::nullopt;
  }
};

BackendRun measure_memory(Backend& backend, const CaseOnDevice& placed) {
  BackendRun run{&backend, {.shape = to_record(placed.shape), .backend = backend.name()}};
  run.record.baseline_mib = to_mib(placed.inputs.bytes());
  run.set_status(attempt([&] {
    const std::size_t extra = backend.extra_peak_bytes(placed);
    run.record.extra_peak_mib = to_mib(extra);
    run.record.peak_allocated_mib = to_mib(placed.inputs.bytes() + extra);
    run.record.kernel = backend.kernel(placed.active.device());
  }));
  return run;
}

void time_together(const std::vector<BackendRun*>& runs, const CaseOnDevice& placed,
                   const measure::Protocol& protocol) {
  std::vector<BackendRun*> ready;
  std::vector<measure::Workload> workloads;
  for (BackendRun* run : runs) {
    run->set_status(attempt([&] { workloads.push_back(run->backend->workload(placed)); }));
    if (run->ok()) ready.push_back(run);
  }
  const auto outcomes =
      measure::time_in_turns(workloads, placed.active.device(), placed.active.stream(), protocol);
  for (std::size_t i = 0; i < ready.size(); ++i) {
    records::Measurement& record = ready[i]->record;
    if (const auto* timing = std::get_if<records::Timing>(&outcomes[i])) {
      record.timing = *timing;
      if (timing->median_ms) record.tflops = count_flops(placed.shape) / *timing->median_ms / 1e9;
    } else {
      ready[i]->set_status(std::get<Failure>(outcomes[i]));
    }
  }
}

/// A back end that runs out of memory only beside the others is timed again, alone.
void time_all(std::vector<BackendRun>& runs, const CaseOnDevice& placed, const measure::Protocol& protocol) {
  std::vector<BackendRun*> runnable;
  for (BackendRun& run : runs) {
    if (run.ok()) runnable.push_back(&run);
  }
  time_together(runnable, placed, protocol);
  if (runnable.size() == 1) return;
  for (BackendRun* run : runnable) {
    if (run->record.status != status::kOutOfMemory) continue;
    time_together({run}, placed, protocol);
    if (run->ok()) run->record.timing.warnings.emplace_back(records::warning::kTimedAlone);
  }
}

class OutputChecker {
 public:
  OutputChecker(const CaseOnDevice& placed, const Inputs& on_host)
      : placed_(placed), bound_(rounding_bound(placed.shape, on_host)) {}

  records::OutputCheck check(const BackendRun& run, Backend& reference) {
    records::OutputCheck check{.status = status::kSkip, .reason = "the back end gave no output"};
    if (run.ok()) {
      const std::optional<Failure> failure = attempt([&] {
        if (!exact_.contains(reference.name()))
          exact_.emplace(reference.name(), reference.exact_output(placed_));
        check =
            check_output(run.backend->output(placed_).floats(), exact_.at(reference.name()).floats(), bound_);
      });
      if (failure) check.reason = "the check could not run: " + failure->reason;
      if (failure && failure->status == status::kError) check.status = status::kError;
    }
    check.shape = run.record.shape;
    check.backend = run.record.backend;
    check.reference = reference.name();
    return check;
  }

 private:
  const CaseOnDevice& placed_;
  std::optional<double> bound_;
  std::map<std::string, OwnedTensor> exact_;
};

void rank_against_peers(const std::vector<BackendRun>& runs, const Case& shape, const OnRecord& on_record) {
  const BackendRun* fastest = nullptr;
  for (const BackendRun& peer : runs) {
    if (!peer.ok() || is_fused_and_ours(peer.record.backend)) continue;
    if (fastest == nullptr || peer.record.timing.median_ms < fastest->record.timing.median_ms)
      fastest = &peer;
  }
  for (const BackendRun& ours : runs) {
    if (!is_fused_and_ours(ours.record.backend)) continue;
    records::Benchmark record{
        .name = describe(shape), .median_ms = ours.record.timing.median_ms, .backend = ours.record.backend};
    if (fastest != nullptr) {
      record.peer = fastest->record.backend;
      record.peer_median_ms = fastest->record.timing.median_ms;
    }
    on_record(Record::of(record));
  }
}

void run_case(const Sweep& sweep, const Case& shape, const Backends& backends,
              const measure::ActiveDevice& active, const OnRecord& on_record) {
  Inputs drawn;
  Inputs on_device;
  const Inputs& on_host = sweep.inputs ? *sweep.inputs : drawn;
  const std::optional<Failure> failure = attempt([&] {
    if (!sweep.inputs) drawn = random_inputs(shape, sweep.options.seed);
    on_device = place_inputs(on_host, shape, active);
  });
  if (failure) {
    on_record(Record::of(records::Case{to_record(shape), failure->status,
                                       "the inputs could not be made: " + failure->reason}));
    return;
  }

  const CaseOnDevice placed{shape, on_device, active};
  std::vector<BackendRun> runs;
  for (const auto& backend : backends) {
    stop_if_interrupted();
    runs.push_back(measure_memory(*backend, placed));
  }
  time_all(runs, placed, sweep.options.protocol);
  for (const BackendRun& run : runs) on_record(Record::of(run.record));

  OutputChecker checker(placed, on_host);
  for (const BackendRun& run : runs) {
    stop_if_interrupted();
    if (const auto reference = run.backend->reference())
      on_record(Record::of(checker.check(run, *reference)));
  }
  if (sweep.options.rank) rank_against_peers(runs, shape, on_record);
}

}  // namespace

void run_sweep(const Sweep& sweep, const Backends& peers, const OnRecord& on_record,
               const Progress& progress) {
  const measure::ActiveDevice active(sweep.options.device, sweep.options.threads);
  Backends backends;
  for (const std::string& name : sweep.backends) backends.push_back(find_backend(name, peers));
  for (std::size_t i = 0; i < sweep.cases.size(); ++i) {
    stop_if_interrupted();
    progress(fmt::format("attention {}/{}: {}", i + 1, sweep.cases.size(), describe(sweep.cases[i])));
    run_case(sweep, sweep.cases[i], backends, active, on_record);
  }
}

}  // namespace fullwarp::attn
