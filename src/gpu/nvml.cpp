#include "gpu/nvml.hpp"

#include <array>
#include <cstdint>

#include "core/names.hpp"
#include "fullwarp/core/error.hpp"
#include "gpu/shared_library.hpp"

namespace fullwarp::gpu::nvml {
namespace {

// The little of NVML's C interface that we call is declared here, since some toolkits lack nvml.h.
constexpr int kSuccess = 0;
constexpr int kNotSupported = 3;
constexpr int kUnavailable = -1;
constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;
constexpr int kDieSensor = 0;

struct ProcessInfo {
  unsigned pid;
  unsigned long long used_bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

constexpr auto kThrottleReasons = std::to_array<Named<std::uint64_t>>({{"clock-setting", 0x2},
                                                                       {"power-cap", 0x4},
                                                                       {"hardware-slowdown", 0x8},
                                                                       {"sync-boost", 0x10},
                                                                       {"thermal", 0x20},
                                                                       {"hardware-thermal", 0x40},
                                                                       {"power-brake", 0x80},
                                                                       {"display-clock", 0x100},
                                                                       {"board-limit", 0x200},
                                                                       {"reliability", 0x400}});

std::optional<SharedLibrary> load() {
  try {
    SharedLibrary library("libnvidia-ml.so.1");
    if (library.require<int()>("nvmlInit_v2")() != kSuccess) return std::nullopt;
    return library;
  } catch (const Unsupported&) {
    return std::nullopt;
  }
}

const std::optional<SharedLibrary>& library() {
  static const std::optional<SharedLibrary> loaded = load();
  return loaded;
}

template <class... Arguments>
int call(const char* name, Arguments... arguments) {
  const std::optional<SharedLibrary>& nvml = library();
  auto* function = nvml ? nvml->find<int(Arguments...)>(name) : nullptr;
  return function == nullptr ? kUnavailable : function(arguments...);
}

template <class Value, class... Selectors>
std::optional<Value> query(void* card, const char* name, Selectors... selectors) {
  Value value{};
  if (card == nullptr || call(name, card, selectors..., &value) != kSuccess) return std::nullopt;
  return value;
}

template <class... Selectors>
std::optional<std::string> query_text(const char* name, Selectors... selectors) {
  std::array<char, 128> text{};
  if (call(name, selectors..., text.data(), static_cast<unsigned>(text.size() - 1)) != kSuccess)
    return std::nullopt;
  return text.data();
}

std::optional<double> from_thousandths(std::optional<unsigned> value) {
  return value ? std::optional(*value / 1000.0) : std::nullopt;
}

}  // namespace

std::optional<std::string> driver_version() { return query_text("nvmlSystemGetDriverVersion"); }

Card::Card(const std::string& pci_bus_id) {
  if (call("nvmlDeviceGetHandleByPciBusId_v2", pci_bus_id.c_str(), &handle_) != kSuccess) handle_ = nullptr;
}

std::optional<double> Card::sm_clock_mhz() const {
  return query<unsigned>(handle_, "nvmlDeviceGetClockInfo", kSmClock);
}

std::optional<double> Card::memory_clock_mhz() const {
  return query<unsigned>(handle_, "nvmlDeviceGetClockInfo", kMemoryClock);
}

std::optional<double> Card::power_w() const {
  return from_thousandths(query<unsigned>(handle_, "nvmlDeviceGetPowerUsage"));
}

std::optional<double> Card::power_limit_w() const {
  return from_thousandths(query<unsigned>(handle_, "nvmlDeviceGetEnforcedPowerLimit"));
}

std::optional<double> Card::temperature_c() const {
  return query<unsigned>(handle_, "nvmlDeviceGetTemperature", kDieSensor);
}

std::optional<std::vector<std::string>> Card::throttle_reasons() const {
  auto bits = query<unsigned long long>(handle_, "nvmlDeviceGetCurrentClocksEventReasons");
  if (!bits) bits = query<unsigned long long>(handle_, "nvmlDeviceGetCurrentClocksThrottleReasons");
  if (!bits) return std::nullopt;
  std::vector<std::string> reasons;
  for (const auto& [name, bit] : kThrottleReasons) {
    if ((*bits & bit) != 0) reasons.emplace_back(name);
  }
  return reasons;
}

std::optional<int> Card::processes() const {
  std::array<ProcessInfo, 256> list{};
  auto count = static_cast<unsigned>(list.size());
  if (handle_ == nullptr ||
      call("nvmlDeviceGetComputeRunningProcesses_v3", handle_, &count, list.data()) != kSuccess) {
    return std::nullopt;
  }
  return static_cast<int>(count);
}

std::optional<std::vector<MigInstance>> Card::mig_instances() const {
  if (handle_ == nullptr) return std::nullopt;
  unsigned slots = 0;
  const int status = call("nvmlDeviceGetMaxMigDeviceCount", handle_, &slots);
  if (status != kSuccess && status != kNotSupported) return std::nullopt;
  std::vector<MigInstance> instances;
  for (unsigned slot = 0; slot < slots; ++slot) {
    if (const auto instance = query<void*>(handle_, "nvmlDeviceGetMigDeviceHandleByIndex", slot)) {
      instances.push_back(
          {query_text("nvmlDeviceGetName", *instance), query_text("nvmlDeviceGetUUID", *instance)});
    }
  }
  return instances;
}

}  // namespace fullwarp::gpu::nvml
