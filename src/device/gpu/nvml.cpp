#include "device/gpu/nvml.hpp"

#include <fmt/core.h>

#include <array>
#include <climits>
#include <cstdint>

#include "base/names.hpp"
#include "base/shared_library.hpp"
#include "device/gpu/nvml_calls.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::gpu::nvml {
namespace {

constexpr int kNoPermission = 4;
constexpr int kDriverNotLoaded = 9;
constexpr int kNoGpuFound = 28;
constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;
constexpr int kDieSensor = 0;
constexpr int kExclusiveProcess = 3;

struct MemoryInfo {
  unsigned long long total, free, used;
};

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

struct Loaded {
  std::optional<SharedLibrary> library;
  std::string why_not;
  bool is_installed = true;
  int status = kSuccess;
};

std::string error_text(const SharedLibrary& library, int status) {
  auto* describe = library.find<const char*(int)>("nvmlErrorString");
  return describe == nullptr ? fmt::format("error {}", status) : describe(status);
}

Loaded load() {
  try {
    SharedLibrary library("libnvidia-ml.so.1");
    const int status = library.require<int()>("nvmlInit_v2")();
    if (status == kSuccess) return {library, ""};
    return {std::nullopt, "the NVIDIA driver does not answer: " + error_text(library, status), true, status};
  } catch (const Unsupported& error) {
    return {std::nullopt, fmt::format("no NVIDIA driver is installed ({})", error.what()), false};
  }
}

const Loaded& loaded() {
  static const Loaded once = load();
  return once;
}

Listing no_cards(std::string why, int status) {
  const bool is_no_fault = status == kSuccess || status == kNoPermission || status == kNoGpuFound;
  return {.why_empty = std::move(why),
          .driver_is_not_loaded = status == kDriverNotLoaded,
          .driver_fails = !is_no_fault && status != kDriverNotLoaded};
}

}  // namespace

void* function_named(const char* name) {
  const std::optional<SharedLibrary>& library = loaded().library;
  return library ? library->find<void>(name) : nullptr;
}

std::string status_text(int status) {
  const std::optional<SharedLibrary>& library = loaded().library;
  return library ? error_text(*library, status) : loaded().why_not;
}

bool is_installed() { return loaded().is_installed; }

Listing list_cards() {
  const auto& [library, why_not, installed, start_status] = loaded();
  if (!library) return no_cards(why_not, start_status);
  unsigned count = 0;
  if (const int status = call("nvmlDeviceGetCount_v2", &count); status != kSuccess)
    return no_cards("the NVIDIA driver cannot list its GPUs: " + error_text(*library, status), status);
  Listing listing;
  for (unsigned index = 0; index < count; ++index) {
    void* handle = nullptr;
    const int status = call("nvmlDeviceGetHandleByIndex_v2", index, &handle);
    if (status == kSuccess) {
      listing.cards.emplace_back(handle);
    } else if (status != kNoPermission) {  // A scheduler hides the cards of other jobs so.
      listing.faults.push_back(
          fmt::format("GPU {} cannot be opened: {}", index, error_text(*library, status)));
    }
  }
  if (listing.cards.empty()) listing.why_empty = "the NVIDIA driver offers no GPU to this process";
  return listing;
}

std::optional<std::string> driver_version() { return query_text("nvmlSystemGetDriverVersion"); }

Card::Card(const std::string& pci_bus_id) {
  if (call("nvmlDeviceGetHandleByPciBusId_v2", pci_bus_id.c_str(), &handle_) != kSuccess) handle_ = nullptr;
}

std::optional<std::string> Card::name() const {
  return handle_ == nullptr ? std::nullopt : query_text("nvmlDeviceGetName", handle_);
}

std::optional<std::string> Card::uuid() const {
  return handle_ == nullptr ? std::nullopt : query_text("nvmlDeviceGetUUID", handle_);
}

std::optional<std::string> Card::pci_bus_id() const {
  const auto info = query<PciInfo>(handle_, "nvmlDeviceGetPciInfo_v3");
  return info ? std::optional<std::string>(info->bus_id.data()) : std::nullopt;
}

std::optional<Capability> Card::capability() const {
  int major = 0;
  const auto minor = query<int>(handle_, "nvmlDeviceGetCudaComputeCapability", &major);
  return minor ? std::optional(Capability{major, *minor}) : std::nullopt;
}

std::optional<Memory> Card::memory() const {
  const auto info = query<MemoryInfo>(handle_, "nvmlDeviceGetMemoryInfo");
  return info ? std::optional(Memory{info->total, info->used}) : std::nullopt;
}

std::optional<double> Card::sm_clock_mhz() const {
  return query<unsigned>(handle_, "nvmlDeviceGetClockInfo", kSmClock);
}

std::optional<double> Card::max_sm_clock_mhz() const {
  return query<unsigned>(handle_, "nvmlDeviceGetMaxClockInfo", kSmClock);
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

std::optional<double> Card::energy_j() const {
  return from_thousandths(query<unsigned long long>(handle_, "nvmlDeviceGetTotalEnergyConsumption"));
}

std::optional<double> Card::temperature_c() const {
  return query<unsigned>(handle_, "nvmlDeviceGetTemperature", kDieSensor);
}

std::optional<double> Card::utilization_percent() const {
  const auto rates = query<std::array<unsigned, 2>>(handle_, "nvmlDeviceGetUtilizationRates");
  return rates ? std::optional<double>(rates->front()) : std::nullopt;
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

std::map<int, std::size_t> Card::bytes_by_process() const {
  std::map<int, std::size_t> held;
  for (const char* name :
       {"nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetMPSComputeRunningProcesses_v3"}) {
    std::array<ProcessInfo, 256> list{};
    auto count = static_cast<unsigned>(list.size());
    if (handle_ == nullptr || call(name, handle_, &count, list.data()) != kSuccess) continue;
    for (const ProcessInfo& process : list) {
      if (process.pid != 0 && process.used_bytes != ULLONG_MAX)
        held[static_cast<int>(process.pid)] = process.used_bytes;
    }
  }
  return held;
}

bool Card::is_in_mig_mode() const {
  unsigned current = 0;
  return query<unsigned>(handle_, "nvmlDeviceGetMigMode", &current) && current == 1;
}

std::optional<int> Card::mig_slices() const {
  return query<unsigned>(handle_, "nvmlDeviceGetMaxMigDeviceCount");
}

bool Card::is_exclusive() const {
  return query<int>(handle_, "nvmlDeviceGetComputeMode") == kExclusiveProcess;
}

std::optional<int> Card::multiprocessors() const {
  // Only a MIG instance has these attributes, of which the count is the first.
  if (const auto attributes = query<std::array<std::uint64_t, 8>>(handle_, "nvmlDeviceGetAttributes_v2"))
    return static_cast<int>(attributes->front() & UINT32_MAX);
  const std::optional<unsigned> cores = query<unsigned>(handle_, "nvmlDeviceGetNumGpuCores");
  const std::optional<Capability> version = capability();
  if (!cores || !version) return std::nullopt;
  // For a whole card NVML counts cores, of which a multiprocessor has 64 or 128.
  const bool has_64_each =
      *version == Capability{6, 0} || version->major == 7 || *version == Capability{8, 0};
  return *cores / (has_64_each ? 64 : 128);
}

std::optional<std::vector<MigInstance>> Card::mig_instances() const {
  if (handle_ == nullptr) return std::nullopt;
  unsigned slots = 0;
  const int status = call("nvmlDeviceGetMaxMigDeviceCount", handle_, &slots);
  if (status != kSuccess && status != kNotSupported) return std::nullopt;
  std::vector<MigInstance> instances;
  bool some_are_hidden = false;
  for (unsigned slot = 0; slot < slots; ++slot) {
    void* instance = nullptr;
    const int found = call("nvmlDeviceGetMigDeviceHandleByIndex", handle_, slot, &instance);
    some_are_hidden = some_are_hidden || found == kNoPermission;
    if (found == kSuccess) instances.push_back({Card(instance).name(), Card(instance).uuid(), instance});
  }
  return instances.empty() && some_are_hidden ? std::nullopt : std::optional(instances);
}

}  // namespace fullwarp::gpu::nvml
