#pragma once

#include <memory>
#include <optional>
#include <string>

#include "attention/sweep/sweep_runner.hpp"
#include "base/progress.hpp"
#include "base/run.hpp"
#include "fullwarp/core/device.hpp"

namespace fullwarp::survey {

struct SurveyOptions {
  /// For the environment record.
  std::string command_line;
  /// This program, which some sections start again.
  std::string executable;
  Device device;
  /// For the CPU's sections; 0 takes every usable core.
  int threads = 0;
  bool with_torch = true;
};

class Survey {
 public:
  /// Loads PyTorch, if it is wanted and can be had.
  explicit Survey(SurveyOptions options);

  /// Runs every section that applies here. One that cannot run becomes a finding, and the rest go on.
  void run(Recorder& recorder, const Progress& progress);

 private:
  SurveyOptions options_;
  std::unique_ptr<attn::SweepRunner> attention_;
  std::optional<std::string> why_no_torch_;
};

}  // namespace fullwarp::survey
