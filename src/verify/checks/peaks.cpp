#include <algorithm>
#include <cmath>

#include "device/gpu/records.hpp"
#include "verify/checks/checks.hpp"
#include "verify/results/records.hpp"
#include "verify/rules/facts.hpp"

namespace fullwarp::verify {
namespace {

/// GB/s in one direction, at the best that the card and its slot allow.
records::Number pcie_peak(const records::Gpu& gpu) {
  const auto& [generation, width] = std::tie(gpu.health.pcie_max_generation, gpu.health.pcie_max_width);
  if (!generation || !width) return std::nullopt;
  // The first two generations send 10 bits for 8; later ones 130 for 128, from 8 GT/s up.
  const double lane = *generation < 3 ? 0.25 * static_cast<double>(*generation)
                                      : std::ldexp(128.0 / 130, static_cast<int>(*generation - 3));
  return lane * static_cast<double>(*width);
}

/// In TFLOP/s. A format without tensor cores has no peak of its own.
records::Number matrix_peak(const std::string& format, const records::Gpu& gpu, const Hardware& hardware) {
  const auto rate = hardware.rates.find(format);
  if (rate == hardware.rates.end() || rate->second == 0 || !gpu.multiprocessors || !gpu.max_sm_clock_mhz)
    return std::nullopt;
  return rate->second * static_cast<double>(*gpu.multiprocessors) * *gpu.max_sm_clock_mhz / 1e6;
}

records::Number pair_peak(records::Probe& probe, const records::Gpu& from, const records::Gpu& to,
                          const Hardware& hardware) {
  const int links = nvlinks_between(from, to);
  if (!probe.link && from.health.nvlinks) probe.link = links > 0 ? "nvlink" : "pcie";
  if (probe.link == "pcie") return std::min(pcie_peak(from), pcie_peak(to));
  return links > 0 && hardware.nvlink_gb_per_s ? records::Number(links * *hardware.nvlink_gb_per_s)
                                               : std::nullopt;
}

}  // namespace

void add_peak(records::Probe& probe, const Machine& machine, const Rules& rules) {
  const records::Gpu* gpu = machine.gpu_of(probe);
  if (gpu == nullptr) return;
  const Hardware hardware = rules.hardware_for(facts_of(machine, gpu)).value_or(Hardware());
  records::Number peak;
  if (probe.dtype) peak = matrix_peak(*probe.dtype, *gpu, hardware);
  if (probe.name.starts_with("host-to-device") || probe.name.starts_with("device-to-host"))
    peak = pcie_peak(*gpu);
  if (const records::Gpu* other =
          probe.devices.size() == 2 ? machine.find_gpu(probe.devices.back()) : nullptr)
    peak = pair_peak(probe, *gpu, *other, hardware);
  if (peak) probe.peak = peak;
}

}  // namespace fullwarp::verify
