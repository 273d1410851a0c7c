#include "device/gpu/nvml_failed_queries.hpp"

#include "device/gpu/fault_names.hpp"
#include "device/gpu/nvml_calls.hpp"
#include "device/gpu/nvml_fields.hpp"
#include "device/gpu/records.hpp"

namespace fullwarp::gpu::nvml {

std::vector<records::FailedQuery> failed_queries(const Card& card) {
  std::vector<records::FailedQuery> failed;
  const auto note = [&](const char* reading, int status) {
    std::string error = name_in(kCardErrors, status);
    if (error.empty()) error = name_in(kQueryErrors, status);
    if (!error.empty()) failed.push_back({reading, error});
  };
  // Only the status counts, so every answer goes to one place that is large enough for any.
  std::array<unsigned long long, 16> room{};
  void* out = room.data();
  constexpr auto kRoomBytes = static_cast<unsigned>(sizeof room);
  const auto ask = [&](const char* function, auto... arguments) {
    return call(function, card.handle(), arguments...);
  };
  constexpr int kDie = 0;
  constexpr int kSm = 1;
  constexpr int kUncorrected = 1;
  constexpr int kSinceLoad = 0;

  // The readings, and their order, are those of verify/gather/smi_errors.cpp.
  note("name", ask("nvmlDeviceGetName", out, kRoomBytes));
  note("temperature", ask("nvmlDeviceGetTemperature", kDie, out));
  note("clocks", ask("nvmlDeviceGetClockInfo", kSm, out));
  note("memory", ask("nvmlDeviceGetMemoryInfo", out));
  note("ecc-errors", ask("nvmlDeviceGetTotalEccErrors", kUncorrected, kSinceLoad, out));
  note("remapped-rows", ask("nvmlDeviceGetRemappedRows", out, out, out, out));
  note("retired-pages", ask("nvmlDeviceGetRetiredPagesPendingStatus", out));
  note("fan", ask("nvmlDeviceGetFanSpeed", out));
  note("power", ask("nvmlDeviceGetPowerUsage", out));
  note("utilization", ask("nvmlDeviceGetUtilizationRates", out));
  note("performance-state", ask("nvmlDeviceGetPerformanceState", out));
  const int reasons = ask("nvmlDeviceGetCurrentClocksEventReasons", out);
  note("throttle-reasons",
       reasons == kUnavailable ? ask("nvmlDeviceGetCurrentClocksThrottleReasons", out) : reasons);
  note("pcie", ask("nvmlDeviceGetCurrPcieLinkWidth", out));
  note("ecc-mode", ask("nvmlDeviceGetEccMode", out, out));
  note("mig-mode", ask("nvmlDeviceGetMigMode", out, out));
  note("compute-mode", ask("nvmlDeviceGetComputeMode", out));
  note("fabric", ask("nvmlDeviceGetGpuFabricInfo", out));
  note("recovery-action", read_field(card, Field::recovery_action).status);
  note("inforom", ask("nvmlDeviceValidateInforom") == kCorruptedInforom
                      ? kCorruptedInforom
                      : ask("nvmlDeviceGetInforomImageVersion", out, kRoomBytes));
  note("uuid", ask("nvmlDeviceGetUUID", out, kRoomBytes));
  note("vbios", ask("nvmlDeviceGetVbiosVersion", out, kRoomBytes));
  note("power-limit", ask("nvmlDeviceGetEnforcedPowerLimit", out));
  note("memory-temperature", read_field(card, Field::memory_temperature).status);
  note("pcie-replays", ask("nvmlDeviceGetPcieReplayCounter", out));
  return failed;
}

}  // namespace fullwarp::gpu::nvml
