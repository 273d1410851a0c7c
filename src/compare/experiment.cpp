#include "compare/experiment.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "compare/drift.hpp"

namespace fullwarp::compare {
namespace {

constexpr Seconds kDefaultTime{60};
/// With fewer, only a large difference could be told from noise.
constexpr int kDefaultBlocks = 12;
/// Clocks, caches and lazily started services need about this long, however short a run is.
constexpr Seconds kShortestWarmUp{0.5};
/// The first count at which trimming leaves enough to bound a ratio.
constexpr int kFirstCheck = 6;
/// Wall times from a shorter stretch all share one state of the machine.
constexpr Seconds kShortestTiming{0.25};

/// Each check sorts all the samples, so later ones are spaced out.
int next_check(int blocks) { return blocks + 1 + blocks / 32; }

std::string metrics_of(const VariantData& side) {
  std::vector<std::string> names;
  names.reserve(side.series.size());
  for (const MetricSeries& series : side.series) names.push_back(series.first_figure.metric);
  return join(names, ", ");
}

ExecutionError mixed_units(const Figure& now, const Figure& earlier, std::string_view whose) {
  return {fmt::format("printed {:g} {}, where {} printed {:g} {}. Make it print in one unit", now.value,
                      now.unit, whose, earlier.value, earlier.unit)};
}

std::optional<ExecutionError> unit_change(const Execution& trial, const VariantData& side) {
  const Figure& first = side.series.front().first_figure;
  if (trial.figures.front().unit == first.unit) return std::nullopt;
  return mixed_units(trial.figures.front(), first, "its first run");
}

class Experiment {
 public:
  Experiment(const std::vector<Variant>& variants, const ExperimentOptions& plan, Executor& executor,
             SampleSink on_sample, Progress progress)
      : plan_(plan),
        executor_(&executor),
        on_sample_(std::move(on_sample)),
        progress_(std::move(progress)),
        random_(plan.seed) {
    for (const Variant& variant : variants) data_.sides.push_back({variant});
    data_.criteria = {
        .margin = plan.margin, .higher_is_better = plan.higher_is_better, .looked_repeatedly = true};
    busy_.resize(variants.size());
  }

  ExperimentData run() && {
    std::size_t set_up = 0;
    try {
      while (set_up < sides().size() && !baseline().fault) {
        const std::size_t next = set_up++;
        sides()[next].fault = executor_->set_up(next);
      }
      start_ = executor_->elapsed();
      warm_up();
      measure();
    } catch (const Interrupted&) {
      progress_("interrupted");
    } catch (...) {
      clean_up(set_up);
      throw;
    }
    clean_up(set_up);
    return std::move(data_);
  }

 private:
  using Indices = std::vector<std::size_t>;
  enum class Phase : std::uint8_t { warm_up, measuring };

  std::vector<VariantData>& sides() { return data_.sides; }
  VariantData& baseline() { return data_.sides.front(); }
  [[nodiscard]] Seconds spent() const { return executor_->elapsed() - start_; }

  /// Those that have not failed; none once there is no baseline, or nothing to set against it.
  Indices working(Indices indices) {
    std::erase_if(indices, [&](std::size_t index) { return sides()[index].fault.has_value(); });
    const bool any_other =
        std::any_of(sides().begin() + 1, sides().end(), [](const VariantData& side) { return !side.fault; });
    return baseline().fault || !any_other ? Indices() : indices;
  }

  Indices all_working() {
    Indices all(sides().size());
    std::iota(all.begin(), all.end(), 0);
    return working(all);
  }

  void warm_up() {
    Indices cold = plan_.warmup == 0 ? Indices() : all_working();
    for (int blocks = 1, check = 1; !cold.empty(); ++blocks) {
      run_block(cold, blocks, Phase::warm_up);
      cold = working(cold);
      if (blocks == plan_.warmup) return;
      if (plan_.warmup) continue;
      if (spent() >= plan_.max_time.value_or(kDefaultTime) / 3) {
        // One or two long runs cannot show whether the figure moves; `continues_trend` judges those later.
        for (const std::size_t index : cold)
          sides()[index].still_warming = blocks > 2 && !has_settled(sides()[index]);
        return;
      }
      if (blocks < check) continue;
      check = next_check(blocks);
      std::erase_if(cold, [&](std::size_t index) {
        return busy_[index] >= kShortestWarmUp && has_settled(sides()[index]);
      });
    }
  }

  static bool has_settled(const VariantData& side) {
    return std::ranges::all_of(
        side.series, [](const MetricSeries& series) { return compare::has_settled(series.warm_up); });
  }

  void measure() {
    std::ranges::fill(busy_, Seconds::zero());
    Indices running = all_working();
    bool looked = false;
    for (int blocks = 1, check = kFirstCheck; running.size() > 1; ++blocks) {
      run_block(running, blocks, Phase::measuring);
      running = working(running);
      if (blocks == plan_.runs || is_out_of_time(blocks)) break;
      if (plan_.runs || running.empty() || blocks < check) continue;
      if (baseline().find(records::kWallTime) != nullptr && busy_.front() < kShortestTiming) continue;
      check = next_check(blocks);
      looked = true;
      std::erase_if(running, [&](std::size_t index) { return index > 0 && is_firm(sides()[index]); });
    }
    data_.criteria.looked_repeatedly = looked;
  }

  [[nodiscard]] bool is_out_of_time(int blocks) const {
    if (plan_.max_time) return spent() >= *plan_.max_time;
    return !plan_.runs && blocks >= kDefaultBlocks && spent() >= kDefaultTime;
  }

  bool is_firm(const VariantData& side) {
    return std::ranges::all_of(side.series, [&](const MetricSeries& b) {
      const MetricSeries* a = baseline().find(b.first_figure.metric);
      return a == nullptr ||
             measure::judge(measure::paired_ratio(a->values, b.values), data_.criteria).is_firm;
    });
  }

  void run_block(Indices order, int block, Phase phase) {
    std::ranges::shuffle(order, random_);
    for (const std::size_t index : order) {
      stop_if_interrupted();
      if (working({index}).empty()) continue;
      announce(sides()[index], block, phase);
      Execution trial = executor_->run(index);
      busy_[index] += trial.shell_start + Milliseconds(trial.usage.wall_ms.value_or(0));
      take(std::move(trial), sides()[index], block, phase);
    }
    if (!matched_) match_metrics();
  }

  void announce(const VariantData& side, int block, Phase phase) {
    constexpr Seconds kBetweenMessages{1};
    if (announced_ && spent() - *announced_ < kBetweenMessages) return;
    announced_ = spent();
    progress_(
        fmt::format("{} {}: {}", phase == Phase::warm_up ? "warm-up" : "run", block, side.variant.name));
  }

  void take(Execution trial, VariantData& side, int block, Phase phase) {
    if (!trial.fault && side.series.empty()) {
      for (const Figure& figure : trial.figures) side.series.push_back({figure});
    }
    const auto metric_of = [](const MetricSeries& series) -> const std::string& {
      return series.first_figure.metric;
    };
    if (!trial.fault && !std::ranges::equal(trial.figures, side.series, {}, &Figure::metric, metric_of))
      trial.fault = ExecutionError{"gave other tests than in its first run, which had " + metrics_of(side)};
    if (!trial.fault) trial.fault = unit_change(trial, side);
    if (trial.fault) {
      side.fault = std::move(trial.fault);
      return;
    }
    side.other_processes = std::max(side.other_processes, trial.usage.other_processes);
    const bool warming = phase == Phase::warm_up;
    if (!warming) {
      side.usage.push_back(trial.usage);
      side.throttled = side.throttled || trial.throttled;
      if (trial.left_jobs) ++side.runs_that_left_jobs;
    }
    for (std::size_t i = 0; i < trial.figures.size(); ++i) {
      const Figure& figure = trial.figures[i];
      MetricSeries& series = side.series[i];
      (warming ? series.warm_up : series.values).push_back(figure.value);
      series.first_figure.one_of_several = series.first_figure.one_of_several || figure.one_of_several;
      on_sample_({side.variant.name, block, warming, figure.metric, figure.value, trial.usage});
    }
  }

  /// The first block shows how many verdicts there will be.
  void match_metrics() {
    matched_ = true;
    int verdicts = 0;
    for (const std::size_t index : all_working()) {
      VariantData& side = sides()[index];
      const auto shared = std::ranges::count_if(side.series, [&](const MetricSeries& series) {
        return baseline().find(series.first_figure.metric) != nullptr;
      });
      if (shared == 0)
        side.fault = ExecutionError{
            fmt::format("gave {}, but the baseline gave {}", metrics_of(side), metrics_of(baseline()))};
      const Figure& own = side.series.front().first_figure;
      const Figure& theirs = baseline().series.front().first_figure;
      if (own.unit != theirs.unit) side.fault = mixed_units(own, theirs, "the baseline");
      if (index > 0) verdicts += static_cast<int>(shared);
    }
    data_.criteria.verdicts = std::max(1, verdicts);
  }

  void clean_up(std::size_t count) {
    for (std::size_t index = 0; index < count; ++index) {
      try {
        sides()[index].cleanup_fault = executor_->clean_up(index);
      } catch (const Interrupted&) {
        sides()[index].cleanup_fault = ExecutionError{"had a cleanup command that was interrupted"};
      }
    }
  }

  ExperimentOptions plan_;
  Executor* executor_;
  SampleSink on_sample_;
  Progress progress_;
  std::mt19937 random_;
  ExperimentData data_;
  /// How long each side has run in this phase.
  std::vector<Seconds> busy_;
  Seconds start_{};
  std::optional<Seconds> announced_;
  bool matched_ = false;
};

}  // namespace

const MetricSeries* VariantData::find(const std::string& metric) const {
  const auto found = std::ranges::find_if(
      series, [&](const MetricSeries& one) { return one.first_figure.metric == metric; });
  return found == series.end() ? nullptr : &*found;
}

ExperimentData run_experiment(const std::vector<Variant>& variants, const ExperimentOptions& plan,
                              Executor& executor, const SampleSink& on_sample, const Progress& progress) {
  return Experiment(variants, plan, executor, on_sample, progress).run();
}

}  // namespace fullwarp::compare
