#include "gpu/nvml_health.hpp"

#include "gpu/nvml_calls.hpp"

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
  return health;
}

}  // namespace fullwarp::gpu::nvml
