#pragma once

#include <chrono>
#include <map>
#include <set>

#include "base/supervisor.hpp"
#include "compare/executor.hpp"
#include "compare/variant.hpp"
#include "device/gpu/nvml.hpp"

namespace fullwarp::compare {

class ShellExecutor final : public Executor {
 public:
  /// Without a `reader`, the metric is wall time. `timeout` bounds each command, setups too.
  ShellExecutor(const std::vector<Variant>& variants, MetricReader* reader, std::optional<Seconds> timeout);

  [[nodiscard]] std::optional<ExecutionError> set_up(std::size_t variant) override;
  [[nodiscard]] Execution run(std::size_t variant) override;
  [[nodiscard]] std::optional<ExecutionError> clean_up(std::size_t variant) override;
  [[nodiscard]] Seconds elapsed() const override { return std::chrono::steady_clock::now() - start_; }

 private:
  struct Target {
    Variant variant;
    /// The GPUs that it can see, with their memory use from before any setup.
    std::vector<gpu::nvml::Card> cards{};
    std::vector<std::optional<std::size_t>> idle_bytes{};
    /// Processes on them that a setup started, and that are therefore no strangers.
    int own_processes = 0;
    bool worth_watching = true;
  };
  using Step = std::pair<std::string, Variables>;

  [[nodiscard]] Launch launch_of(const std::string& command, const Variant& variant) const;
  [[nodiscard]] std::optional<ExecutionError> run_helper(const char* role, const std::string& command,
                                                         const Variant& variant);

  std::vector<Target> targets_;
  MetricReader* reader_;
  std::optional<Seconds> timeout_;
  /// Variants that share a setup or a cleanup share one run of it.
  std::map<Step, std::optional<ExecutionError>> setups_;
  std::set<Step> cleanups_;
  Supervisor supervisor_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace fullwarp::compare
