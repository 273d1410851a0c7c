#pragma once

#include <optional>
#include <string>
#include <vector>

// The driver's telemetry, read-only. It needs no toolkit. Whatever the driver does not report is empty.
namespace fullwarp::gpu::nvml {

[[nodiscard]] std::optional<std::string> driver_version();

struct MigInstance {
  std::optional<std::string> name;
  std::optional<std::string> uuid;
};

class Card {
 public:
  /// By bus address, since NVML numbers cards in its own order and ignores CUDA_VISIBLE_DEVICES.
  explicit Card(const std::string& pci_bus_id);

  [[nodiscard]] std::optional<double> sm_clock_mhz() const;
  [[nodiscard]] std::optional<double> memory_clock_mhz() const;
  [[nodiscard]] std::optional<double> power_w() const;
  [[nodiscard]] std::optional<double> power_limit_w() const;
  [[nodiscard]] std::optional<double> temperature_c() const;
  /// What holds the clock down now, idleness aside.
  [[nodiscard]] std::optional<std::vector<std::string>> throttle_reasons() const;
  /// Those with a compute context, this one included.
  [[nodiscard]] std::optional<int> processes() const;
  [[nodiscard]] std::optional<std::vector<MigInstance>> mig_instances() const;

 private:
  void* handle_ = nullptr;
};

}  // namespace fullwarp::gpu::nvml
