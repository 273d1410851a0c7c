#include "compare/experiment.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "compare/settling.hpp"

namespace fullwarp::compare {
namespace {

constexpr Seconds kDefaultTime{60};
/// With fewer, only a large difference could be told from noise.
constexpr int kDefaultBlocks = 12;
/// Clocks, caches and lazily started services need about this long, however short a run is.
constexpr Seconds kShortestWarmUp{0.5};
/// The first count at which trimming leaves enough to bound a ratio.
constexpr int kFirstLook = 6;
/// Wall times from a shorter stretch all share one state of the machine.
constexpr Seconds kShortestTiming{0.25};

/// Each look sorts all the samples, so later ones are spaced out.
int look_after(int blocks) { return blocks + 1 + blocks / 32; }

std::string metrics_of(const Side& side) {
  std::vector<std::string> names;
  names.reserve(side.series.size());
  for (const Series& series : side.series) names.push_back(series.first_figure.metric);
  return join(names, ", ");
}

Fault mixed_units(const Figure& now, const Figure& earlier, std::string_view whose) {
  return {fmt::format("printed {:g} {}, where {} printed {:g} {}. Make it print in one unit", now.value,
                      now.unit, whose, earlier.value, earlier.unit)};
}

std::optional<Fault> unit_change(const Trial& trial, const Side& side) {
  const Figure& first = side.series.front().first_figure;
  if (trial.figures.front().unit == first.unit) return std::nullopt;
  return mixed_units(trial.figures.front(), first, "its first run");
}

class Experiment {
 public:
  Experiment(const std::vector<Variant>& variants, const Plan& plan, Executor& executor, SampleSink on_sample,
             Progress progress)
      : plan_(plan),
        executor_(&executor),
        on_sample_(std::move(on_sample)),
        progress_(std::move(progress)),
        random_(plan.seed) {
    for (const Variant& variant : variants) evidence_.sides.push_back({variant});
    evidence_.criteria = {
        .margin = plan.margin, .higher_is_better = plan.higher_is_better, .looked_repeatedly = true};
    busy_.resize(variants.size());
  }

  Evidence run() && {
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
    return std::move(evidence_);
  }

 private:
  using Indices = std::vector<std::size_t>;
  enum class Phase : std::uint8_t { warm_up, measuring };

  std::vector<Side>& sides() { return evidence_.sides; }
  Side& baseline() { return evidence_.sides.front(); }
  [[nodiscard]] Seconds spent() const { return executor_->elapsed() - start_; }

  /// Those that have not failed; none once there is no baseline, or nothing to set against it.
  Indices healthy(Indices indices) {
    std::erase_if(indices, [&](std::size_t index) { return sides()[index].fault.has_value(); });
    const bool any_rival =
        std::any_of(sides().begin() + 1, sides().end(), [](const Side& side) { return !side.fault; });
    return baseline().fault || !any_rival ? Indices() : indices;
  }

  Indices everyone() {
    Indices all(sides().size());
    std::iota(all.begin(), all.end(), 0);
    return healthy(all);
  }

  void warm_up() {
    Indices cold = plan_.warmup == 0 ? Indices() : everyone();
    for (int blocks = 1, look = 1; !cold.empty(); ++blocks) {
      run_block(cold, blocks, Phase::warm_up);
      cold = healthy(cold);
      if (blocks == plan_.warmup) return;
      if (plan_.warmup) continue;
      if (spent() >= plan_.max_time.value_or(kDefaultTime) / 3) {
        // One or two long runs cannot show whether the figure moves; `carries_on` judges those later.
        for (const std::size_t index : cold)
          sides()[index].still_warming = blocks > 2 && !has_settled(sides()[index]);
        return;
      }
      if (blocks < look) continue;
      look = look_after(blocks);
      std::erase_if(cold, [&](std::size_t index) {
        return busy_[index] >= kShortestWarmUp && has_settled(sides()[index]);
      });
    }
  }

  static bool has_settled(const Side& side) {
    return std::ranges::all_of(side.series,
                               [](const Series& series) { return compare::has_settled(series.warm_up); });
  }

  void measure() {
    std::ranges::fill(busy_, Seconds::zero());
    Indices running = everyone();
    bool looked = false;
    for (int blocks = 1, look = kFirstLook; running.size() > 1; ++blocks) {
      run_block(running, blocks, Phase::measuring);
      running = healthy(running);
      if (blocks == plan_.runs || is_out_of_time(blocks)) break;
      if (plan_.runs || running.empty() || blocks < look) continue;
      if (baseline().find(records::kWallTime) != nullptr && busy_.front() < kShortestTiming) continue;
      look = look_after(blocks);
      looked = true;
      std::erase_if(running, [&](std::size_t index) { return index > 0 && is_firm(sides()[index]); });
    }
    evidence_.criteria.looked_repeatedly = looked;
  }

  [[nodiscard]] bool is_out_of_time(int blocks) const {
    if (plan_.max_time) return spent() >= *plan_.max_time;
    return !plan_.runs && blocks >= kDefaultBlocks && spent() >= kDefaultTime;
  }

  bool is_firm(const Side& side) {
    return std::ranges::all_of(side.series, [&](const Series& b) {
      const Series* a = baseline().find(b.first_figure.metric);
      return a == nullptr ||
             measure::judge(measure::paired_ratio(a->values, b.values), evidence_.criteria).is_firm;
    });
  }

  void run_block(Indices order, int block, Phase phase) {
    std::ranges::shuffle(order, random_);
    for (const std::size_t index : order) {
      stop_if_interrupted();
      if (healthy({index}).empty()) continue;
      announce(sides()[index], block, phase);
      Trial trial = executor_->run(index);
      busy_[index] += trial.shell_start + Milliseconds(trial.usage.wall_ms.value_or(0));
      take(std::move(trial), sides()[index], block, phase);
    }
    if (!matched_) match_metrics();
  }

  void announce(const Side& side, int block, Phase phase) {
    constexpr Seconds kBetweenMessages{1};
    if (announced_ && spent() - *announced_ < kBetweenMessages) return;
    announced_ = spent();
    progress_(
        fmt::format("{} {}: {}", phase == Phase::warm_up ? "warm-up" : "run", block, side.variant.name));
  }

  void take(Trial trial, Side& side, int block, Phase phase) {
    if (!trial.fault && side.series.empty()) {
      for (const Figure& figure : trial.figures) side.series.push_back({figure});
    }
    const auto metric_of = [](const Series& series) -> const std::string& {
      return series.first_figure.metric;
    };
    if (!trial.fault && !std::ranges::equal(trial.figures, side.series, {}, &Figure::metric, metric_of))
      trial.fault = Fault{"gave other tests than in its first run, which had " + metrics_of(side)};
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
      Series& series = side.series[i];
      (warming ? series.warm_up : series.values).push_back(figure.value);
      series.first_figure.one_of_several = series.first_figure.one_of_several || figure.one_of_several;
      on_sample_({side.variant.name, block, warming, figure.metric, figure.value, trial.usage});
    }
  }

  /// The first block shows how many verdicts there will be.
  void match_metrics() {
    matched_ = true;
    int verdicts = 0;
    for (const std::size_t index : everyone()) {
      Side& side = sides()[index];
      const auto shared = std::ranges::count_if(side.series, [&](const Series& series) {
        return baseline().find(series.first_figure.metric) != nullptr;
      });
      if (shared == 0)
        side.fault =
            Fault{fmt::format("gave {}, but the baseline gave {}", metrics_of(side), metrics_of(baseline()))};
      const Figure& own = side.series.front().first_figure;
      const Figure& theirs = baseline().series.front().first_figure;
      if (own.unit != theirs.unit) side.fault = mixed_units(own, theirs, "the baseline");
      if (index > 0) verdicts += static_cast<int>(shared);
    }
    evidence_.criteria.verdicts = std::max(1, verdicts);
  }

  void clean_up(std::size_t count) {
    for (std::size_t index = 0; index < count; ++index) {
      try {
        sides()[index].cleanup_fault = executor_->clean_up(index);
      } catch (const Interrupted&) {
        sides()[index].cleanup_fault = Fault{"had a cleanup command that was interrupted"};
      }
    }
  }

  Plan plan_;
  Executor* executor_;
  SampleSink on_sample_;
  Progress progress_;
  std::mt19937 random_;
  Evidence evidence_;
  /// How long each side has run in this phase.
  std::vector<Seconds> busy_;
  Seconds start_{};
  std::optional<Seconds> announced_;
  bool matched_ = false;
};

}  // namespace

const Series* Side::find(const std::string& metric) const {
  const auto found =
      std::ranges::find_if(series, [&](const Series& one) { return one.first_figure.metric == metric; });
  return found == series.end() ? nullptr : &*found;
}

Evidence run_experiment(const std::vector<Variant>& variants, const Plan& plan, Executor& executor,
                        const SampleSink& on_sample, const Progress& progress) {
  return Experiment(variants, plan, executor, on_sample, progress).run();
}

}  // namespace fullwarp::compare
