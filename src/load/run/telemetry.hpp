#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/records/load.hpp"
#include "core/run.hpp"
#include "gpu/nvml.hpp"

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
