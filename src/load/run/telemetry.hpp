#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/run.hpp"
#include "device/gpu/nvml.hpp"
#include "load/results/records.hpp"

namespace fullwarp::load {

/// Reads this machine's visible GPUs, without starting CUDA. With none, it records nothing.
class GpuTelemetry {
 public:
  GpuTelemetry();

  void record(const records::Second& second, Recorder& recorder) const;

 private:
  std::vector<std::pair<std::string, gpu::nvml::Card>> cards_;
};

}  // namespace fullwarp::load
