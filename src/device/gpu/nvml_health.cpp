#include "device/gpu/nvml_health.hpp"

#include <algorithm>
#include <cstddef>
#include <span>

#include "device/gpu/fault_names.hpp"
#include "device/gpu/nvml_calls.hpp"
#include "device/gpu/nvml_failed_queries.hpp"
#include "device/gpu/nvml_fields.hpp"
#include "device/gpu/nvml_structs.hpp"
#include "device/gpu/records.hpp"

namespace fullwarp::gpu::nvml {
namespace {

/// A virtual GPU reports 0 for a link that it hides.
records::Count link_figure(const Card& card, const char* name) {
  const auto figure = query<unsigned>(card.handle(), name);
  return figure > 0U ? records::Count(figure) : std::nullopt;
}

void read_mode(const Card& card, const char* name, records::Flag& current, records::Flag& pending) {
  unsigned now = 0;
  const auto after_reset = query<unsigned>(card.handle(), name, &now);
  if (!after_reset) return;
  current = now != 0;
  pending = *after_reset != 0;
}

std::vector<records::NvLink> read_nvlinks(const Card& card) {
  constexpr unsigned kMostLinks = 36;
  constexpr int kSwitch = 2;
  std::vector<records::NvLink> links;
  for (unsigned link = 0; link < kMostLinks; ++link) {
    const auto state = query<unsigned>(card.handle(), "nvmlDeviceGetNvLinkState", link);
    if (!state) continue;
    records::NvLink& read = links.emplace_back(*state != 0);
    if (!read.active) continue;
    if (query<int>(card.handle(), "nvmlDeviceGetNvLinkRemoteDeviceType", link) == kSwitch) {
      read.peer = "switch";
    } else if (const auto remote =
                   query<PciInfo>(card.handle(), "nvmlDeviceGetNvLinkRemotePciInfo_v2", link)) {
      read.peer = remote->bus_id.data();
    }
  }
  return links;
}

void read_ecc_errors(const Card& card, records::Health& health) {
  constexpr int kCorrected = 0;
  constexpr int kUncorrected = 1;
  constexpr int kSinceLoad = 0;
  constexpr int kLifetime = 1;
  const auto count = [&](int type, int counter) -> records::Count {
    return query<unsigned long long>(card.handle(), "nvmlDeviceGetTotalEccErrors", type, counter);
  };
  health.ecc_corrected = count(kCorrected, kSinceLoad);
  health.ecc_uncorrected = count(kUncorrected, kSinceLoad);
  health.ecc_uncorrected_lifetime = count(kUncorrected, kLifetime);

  // nvidia-smi also shows SRAM's errors, for the card and for each MIG instance. A total may include them.
  const auto raise = [](records::Count& total, records::Count part) { total = std::max(total, part); };
  if (const auto sram =
          query_versioned<SramErrorStatus>(card.handle(), "nvmlDeviceGetSramEccErrorStatus", 1)) {
    health.sram_threshold_exceeded = sram->threshold_exceeded != 0;
    raise(health.ecc_corrected, sram->volatile_corrected);
    raise(health.ecc_uncorrected, sram->volatile_parity + sram->volatile_secded);
    raise(health.ecc_uncorrected_lifetime, sram->lifetime_parity + sram->lifetime_secded);
  }
  constexpr int kSram = 7;
  for (const MigInstance& instance : card.mig_instances().value_or(std::vector<MigInstance>()))
    raise(health.ecc_uncorrected,
          query<unsigned long long>(instance.handle, "nvmlDeviceGetMemoryErrorCounter", kUncorrected,
                                    kSinceLoad, kSram));
}

/// Cards before Ampere retire pages; later ones remap rows.
void read_repairs(const Card& card, records::Health& health) {
  for (const int cause : {0, 1}) {
    unsigned pages = 0;
    unsigned long long no_room_for_addresses = 0;
    const int status =
        call("nvmlDeviceGetRetiredPages", card.handle(), cause, &pages, &no_room_for_addresses);
    if (status == kSuccess || status == kInsufficientSize)
      health.retired_pages = health.retired_pages.value_or(0) + pages;
  }
  if (const auto pending = query<unsigned>(card.handle(), "nvmlDeviceGetRetiredPagesPendingStatus"))
    health.repair_pending = *pending != 0;

  unsigned corrected = 0;
  unsigned uncorrected = 0;
  unsigned pending = 0;
  if (const auto failed =
          query<unsigned>(card.handle(), "nvmlDeviceGetRemappedRows", &corrected, &uncorrected, &pending)) {
    health.remapped_rows = corrected + uncorrected;
    health.repair_pending = pending != 0;
    health.repair_failed = *failed != 0;
  }
  // Banks by how many spare rows they have left, from all to none.
  if (const auto banks = query<std::array<unsigned, 5>>(card.handle(), "nvmlDeviceGetRowRemapperHistogram"))
    health.banks_without_spare_rows = banks->back();

  if (const auto repairs = query_versioned<RepairStatus>(card.handle(), "nvmlDeviceGetRepairStatus", 1)) {
    health.channel_repair_pending = repairs->channel_pending != 0;
    health.tpc_repair_pending = repairs->tpc_pending != 0;
  }
  if (const auto unrepairable = query<unsigned>(card.handle(), "nvmlDeviceGetUnrepairableMemoryFlag_v1"))
    health.unrepairable_memory = *unrepairable != 0;
}

/// Drivers add values, and a new one must not pass for the usual one.
std::string name_of_value(std::span<const char* const> names, double value) {
  const auto index = static_cast<std::size_t>(value);
  return index < names.size() ? names[index] : "number " + std::to_string(index);
}

records::Text read_recovery_action(const Card& card) {
  if (const auto action = read_field(card, Field::recovery_action).value)
    return name_of_value(kRecoveryActions, *action);
  const auto reset = read_field(card, Field::reset_required).value;
  if (read_field(card, Field::drain_and_reset).value > 0) return kDrainAndReset;
  if (!reset) return std::nullopt;
  return *reset > 0 ? kReset : kNoRecoveryAction;
}

/// Each later version of the answer adds to the earlier one.
std::optional<FabricInfo> read_fabric_info(const Card& card) {
  for (const unsigned version :
       {version_of(sizeof(FabricInfo), 3), version_of(offsetof(FabricInfo, health_summary), 2)}) {
    FabricInfo info{.version = version};
    if (call("nvmlDeviceGetGpuFabricInfoV", card.handle(), &info) == kSuccess) return info;
  }
  const auto first = query<FabricRegistration>(card.handle(), "nvmlDeviceGetGpuFabricInfo");
  return first ? std::optional(FabricInfo{.registration = *first}) : std::nullopt;
}

void read_fabric(const Card& card, records::Health& health) {
  const std::optional<FabricInfo> info = read_fabric_info(card);
  if (!info || info->registration.state == 0) return;
  health.fabric_state = name_of_value(kFabricStates, info->registration.state);
  if (health.fabric_state != kFabricCompleted) return;
  const int status = info->registration.status;
  health.fabric_status = status == kSuccess ? kFabricSuccess : status_text(status);

  // In each part of the mask, 0 is unknown. Where it is a yes or a no, 1 is yes and 2 is no.
  if (info->health_mask == 0 && info->health_summary == 0) return;
  const auto part = [&](unsigned shift, unsigned bits = 0x3) { return (info->health_mask >> shift) & bits; };
  auto& faults = health.fabric_faults.emplace();
  if (info->health_summary == 2) faults.emplace_back(fabric_fault::kUnhealthy);
  if (info->health_summary == 3) faults.emplace_back(fabric_fault::kLimitedCapacity);
  if (part(0) == 1) faults.emplace_back(fabric_fault::kDegradedBandwidth);
  if (part(2) == 1) faults.emplace_back(fabric_fault::kRouteRecovery);
  if (part(4) == 1) faults.emplace_back(fabric_fault::kRouteUnhealthy);
  if (part(6) == 1) faults.emplace_back(fabric_fault::kAccessTimeoutRecovery);
  if (part(8, 0xf) > 1) faults.emplace_back(fabric_fault::kIncorrectConfiguration);
  if (part(12) == 2) faults.emplace_back(fabric_fault::kNoPartition);
}

/// From Ada on, the limits are margins below the highest operating temperature, and not temperatures.
void read_temperature_limits(const Card& card, records::Health& health) {
  health.memory_temperature_c = read_field(card, Field::memory_temperature).value;
  if (const auto margin =
          query_versioned<ThermalMargin>(card.handle(), "nvmlDeviceGetMarginTemperature", 1)) {
    health.thermal_margin_c = margin->degrees;
    health.slowdown_margin_c = read_field(card, Field::slowdown_margin).value;
    return;
  }
  constexpr int kShutdown = 0;
  constexpr int kSlowdown = 1;
  constexpr int kMemoryMost = 2;
  constexpr int kDieMost = 3;
  const auto threshold = [&](int which) -> records::Number {
    return query<int>(card.handle(), "nvmlDeviceGetTemperatureThreshold", which);
  };
  health.max_temperature_c = threshold(kDieMost);
  health.max_memory_temperature_c = threshold(kMemoryMost);
  health.slowdown_temperature_c = threshold(kSlowdown);
  if (!health.slowdown_temperature_c) health.slowdown_temperature_c = threshold(kShutdown);
}

void read_clock_limits(const Card& card, records::Health& health) {
  constexpr int kGraphicsClock = 0;
  health.application_clock_mhz =
      query<unsigned>(card.handle(), "nvmlDeviceGetApplicationsClock", kGraphicsClock);
  health.default_application_clock_mhz =
      query<unsigned>(card.handle(), "nvmlDeviceGetDefaultApplicationsClock", kGraphicsClock);
  const std::optional<SlowdownFields> fields = slowdown_fields(driver_version().value_or(""));
  if (!fields) return;
  const auto seconds = [&](Field field) {
    const records::Number nanoseconds = read_field(card, field).value;
    return nanoseconds ? records::Number(*nanoseconds / 1e9) : std::nullopt;
  };
  health.thermal_slowdown_s = seconds(fields->thermal);
  health.hardware_thermal_slowdown_s = seconds(fields->hardware_thermal);
  health.power_brake_s = seconds(fields->power_brake);
}

/// A card that is passed through whole lists the same features, and works without them.
records::Flag read_license(const Card& card) {
  constexpr int kVirtualGpu = 2;
  if (query<int>(card.handle(), "nvmlDeviceGetVirtualizationMode") != kVirtualGpu) return std::nullopt;
  const auto list = query<LicensableFeatures>(card.handle(), "nvmlDeviceGetGridLicensableFeatures_v4");
  if (!list || list->is_supported == 0 || list->count == 0) return std::nullopt;
  return std::ranges::any_of(
      std::span(list->features).first(std::min<std::size_t>(list->count, list->features.size())),
      [](const LicensableFeature& feature) { return feature.is_licensed != 0; });
}

}  // namespace

records::Count pcie_generation(const Card& card) {
  return link_figure(card, "nvmlDeviceGetCurrPcieLinkGeneration");
}
records::Count pcie_width(const Card& card) { return link_figure(card, "nvmlDeviceGetCurrPcieLinkWidth"); }

records::Health read_health(const Card& card) {
  if (card.handle() == nullptr) return {};
  records::Health health{.pcie_generation = pcie_generation(card),
                         .pcie_max_generation = link_figure(card, "nvmlDeviceGetMaxPcieLinkGeneration"),
                         .pcie_card_generation = link_figure(card, "nvmlDeviceGetGpuMaxPcieLinkGeneration"),
                         .pcie_width = pcie_width(card),
                         .pcie_max_width = link_figure(card, "nvmlDeviceGetMaxPcieLinkWidth"),
                         .nvlinks = read_nvlinks(card),
                         .default_power_limit_w = from_thousandths(
                             query<unsigned>(card.handle(), "nvmlDeviceGetPowerManagementDefaultLimit")),
                         .temperature_c = card.temperature_c(),
                         .sm_clock_mhz = card.sm_clock_mhz(),
                         .throttle_reasons = card.throttle_reasons(),
                         .other_processes = card.processes()};
  health.utilization_percent = card.utilization_percent();
  read_mode(card, "nvmlDeviceGetEccMode", health.ecc, health.ecc_pending);
  read_mode(card, "nvmlDeviceGetMigMode", health.mig, health.mig_pending);
  read_ecc_errors(card, health);
  read_repairs(card, health);
  read_fabric(card, health);
  read_temperature_limits(card, health);
  read_clock_limits(card, health);
  health.recovery_action = read_recovery_action(card);
  health.licensed = read_license(card);
  if (const auto mode = query<unsigned>(card.handle(), "nvmlDeviceGetComputeMode"))
    health.compute_mode = name_of_value(kComputeModes, *mode);
  health.pcie_replays = query<unsigned>(card.handle(), "nvmlDeviceGetPcieReplayCounter");
  if (const auto rollovers = read_field(card, Field::replay_rollovers).value)
    health.pcie_replay_rollovers = static_cast<std::int64_t>(*rollovers);
  health.failed_queries = failed_queries(card);
  return health;
}

}  // namespace fullwarp::gpu::nvml
