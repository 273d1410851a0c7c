#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "compare/comparison_result.hpp"
#include "compare/experiment.hpp"

namespace fullwarp::compare {

/// Runs nothing: a script gives each trial, and the trials' wall times make up the clock.
class ScriptedExecutor final : public Executor {
 public:
  using Script = std::function<Execution(std::size_t variant, Seconds now)>;

  explicit ScriptedExecutor(Script script) : script_(std::move(script)) {}

  Execution run(std::size_t variant) override {
    order.push_back(variant);
    Execution trial = script_(variant, now_);
    now_ += Milliseconds(trial.usage.wall_ms.value_or(0));
    return trial;
  }

  std::optional<ExecutionError> clean_up(std::size_t /*variant*/) override {
    ++cleanups;
    return std::nullopt;
  }

  [[nodiscard]] Seconds elapsed() const override { return now_; }

  ComparisonResult compare(const ExperimentOptions& plan = {}, std::size_t count = 2) {
    std::vector<Variant> variants(count);
    for (std::size_t i = 0; i < count; ++i) variants[i].name = std::string(1, static_cast<char>('A' + i));
    return evaluate(run_experiment(variants, plan, *this, [](const auto&) {}, [](std::string_view) {}));
  }

  std::vector<std::size_t> order;
  int cleanups = 0;

 private:
  Script script_;
  Seconds now_{};
};

inline Execution took(double milliseconds) {
  return {.figures = {{records::kWallTime, "ms", milliseconds}}, .usage = {.wall_ms = milliseconds}};
}

inline Execution printed(double value) {
  return {.figures = {{"metric", "", value}}, .usage = {.wall_ms = 100}};
}

}  // namespace fullwarp::compare
