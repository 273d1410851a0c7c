#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/run_records.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "device/gpu/fault_names.hpp"
#include "device/gpu/records.hpp"
#include "verify/checks/checks.hpp"
#include "verify/checks/finding.hpp"

namespace fullwarp::verify {
namespace {

using records::Finding;
using records::Health;

Finding check_driver_queries(const Health& card) {
  // Cards that work have failed to give a fan's speed or the power, but a card that cannot give these is
  // broken.
  constexpr std::array kVitalReadings{"temperature", "clocks",        "memory",
                                      "ecc-errors",  "remapped-rows", "retired-pages"};
  constexpr const char* kResetRemedy =
      "Look for Xid messages in `dmesg`. Stop its work, and reset the GPU or reboot. "
      "If it happens again, check the card's seating and power cables.";
  if (!card.failed_queries) return skipped("Nothing is known of how the driver answered.");
  if (card.failed_queries->empty()) return passed("The driver answers no query with an error.");
  for (const auto& [error, status] : gpu::kCardErrors) {
    if (std::ranges::count(*card.failed_queries, error, &records::FailedQuery::error) == 0) continue;
    return with_values(
        failed(fmt::format("The driver answers \"{}\" for this card.", error),
               status == gpu::kCorruptedInforom
                   ? "The card's record of its own faults cannot be trusted. Power the machine off and on; "
                     "if it stays, ask the vendor to repair or replace the card."
                   : kResetRemedy),
        std::string(error), "no error");
  }
  std::vector<std::string> readings;
  for (const records::FailedQuery& query : *card.failed_queries) readings.push_back(query.reading);
  const std::string& error = card.failed_queries->front().error;
  const std::string message = fmt::format("The driver answers \"{}\" for: {}.", error, join(readings, ", "));
  const bool is_vital = std::ranges::find_first_of(readings, kVitalReadings) != readings.end();
  return with_values(is_vital ? failed(message, kResetRemedy) : warned(message, kResetRemedy), error,
                     "no error");
}

Finding check_fabric(const Health& card) {
  namespace fault = gpu::fabric_fault;
  constexpr std::array kBroken{fault::kUnhealthy, fault::kRouteUnhealthy, fault::kIncorrectConfiguration};
  constexpr const char* kRemedy =
      "Check that nvidia-fabricmanager runs, in the driver's own version, and read its log. If it runs, "
      "reset the GPUs or reboot.";
  if (card.fabric_state && card.fabric_state != gpu::kFabricCompleted)
    return with_values(
        failed(fmt::format("The card has not joined its NVLink fabric, without which CUDA cannot "
                           "start: its state is \"{}\".",
                           *card.fabric_state),
               kRemedy),
        *card.fabric_state, gpu::kFabricCompleted);
  if (card.fabric_status && card.fabric_status != gpu::kFabricSuccess)
    return with_values(
        failed(fmt::format("The card failed to join its NVLink fabric, without which CUDA cannot "
                           "start: its status is \"{}\".",
                           *card.fabric_status),
               kRemedy),
        *card.fabric_status, gpu::kFabricSuccess);
  if (card.fabric_faults && !card.fabric_faults->empty()) {
    const std::vector<std::string>& faults = *card.fabric_faults;
    const std::string message = "The NVLink fabric reports: " + join(faults, ", ") + ".";
    const bool is_broken = std::ranges::find_first_of(faults, kBroken) != faults.end();
    return with_values(is_broken ? failed(message, kRemedy) : warned(message, kRemedy), join(faults, ", "),
                       "healthy");
  }
  return card.fabric_state ? passed("The card has joined its NVLink fabric.")
                           : skipped("The card reports no NVLink fabric.");
}

Finding check_compute_mode(const Health& card) {
  if (!card.compute_mode) return skipped("The driver does not report the compute mode.");
  const std::string mode = "The compute mode is " + *card.compute_mode;
  return with_values(
      card.compute_mode == gpu::kComputeProhibited
          ? failed(mode + ", so no CUDA program can use the card.", "As root, run `nvidia-smi -c DEFAULT`.")
          : passed(mode + "."),
      *card.compute_mode, "Default");
}

Finding check_license(const Health& card) {
  if (!card.licensed) return skipped("The card reports no vGPU licence.");
  if (*card.licensed) return passed("The virtual GPU is licensed.");
  return with_values(failed("The virtual GPU has no licence, so the driver restricts it.",
                            "Check that nvidia-gridd runs, has a token, and reaches the licence server."),
                     "unlicensed", "licensed");
}

Finding check_temperature(const Health& card) {
  constexpr const char* kRemedy = "The card is too hot: check its fans, the airflow and the dust.";
  // A limit of zero or less is a placeholder, or a margin.
  const auto reaches = [](records::Number now, records::Number limit) { return limit > 0 && now >= limit; };
  const auto too_hot = [&](auto verdict, const char* part, records::Number now, records::Number limit,
                           const char* limit_name) {
    return with_values(verdict(fmt::format("{} is at {:.0f} °C, and its {} is {:.0f} °C.", part,
                                           now.value_or(0), limit_name, limit.value_or(0)),
                               kRemedy),
                       now.value_or(0), limit.value_or(0), "°C");
  };
  if (reaches(card.temperature_c, card.slowdown_temperature_c))
    return too_hot(failed, "The GPU", card.temperature_c, card.slowdown_temperature_c,
                   "limit for a hardware slowdown");
  if (const records::Number& margin = card.thermal_margin_c; margin && *margin <= 0) {
    const std::string message = fmt::format(
        "The card has reached its highest operating temperature: the margin is {:.0f} °C.", *margin);
    const bool is_slowed = card.slowdown_margin_c < 0 && margin <= card.slowdown_margin_c;
    return with_values(is_slowed
                           ? failed(message + " That is past its limit for a hardware slowdown.", kRemedy)
                           : warned(message, kRemedy),
                       *margin, "above 0", "°C");
  }
  if (reaches(card.temperature_c, card.max_temperature_c))
    return too_hot(warned, "The GPU", card.temperature_c, card.max_temperature_c,
                   "highest operating temperature");
  if (reaches(card.memory_temperature_c, card.max_memory_temperature_c))
    return too_hot(warned, "The memory", card.memory_temperature_c, card.max_memory_temperature_c,
                   "highest operating temperature");
  const bool has_a_limit =
      card.thermal_margin_c || card.max_temperature_c > 0 || card.slowdown_temperature_c > 0;
  if (!card.temperature_c || !has_a_limit)
    return skipped("The driver does not report the temperature and its limits.");
  return with_values(passed("The card is below its temperature limits."), *card.temperature_c, std::nullopt,
                     "°C");
}

Finding check_past_slowdowns(const Health& card) {
  // Many healthy cards have met their thermal limit for a few seconds.
  constexpr double kLongThermalSeconds = 60;
  const auto slowed = [](records::Number seconds, const char* cause, const char* remedy) {
    return with_values(warned(fmt::format("{} has slowed the card for {} in all.", cause,
                                          format_duration(Seconds(seconds.value_or(0)))),
                              remedy),
                       seconds.value_or(0), 0.0, "s");
  };
  constexpr const char* kCoolingRemedy =
      "The card has been too hot: check its fans, the airflow and the dust.";
  if (card.power_brake_s > 0)
    return slowed(card.power_brake_s, "The power brake",
                  "Check the power supply, and the card's power cables.");
  if (card.hardware_thermal_slowdown_s > 0)
    return slowed(card.hardware_thermal_slowdown_s, "The hardware's protection from heat", kCoolingRemedy);
  if (card.thermal_slowdown_s >= kLongThermalSeconds)
    return slowed(card.thermal_slowdown_s, "Heat", kCoolingRemedy);
  if (!card.power_brake_s && !card.hardware_thermal_slowdown_s && !card.thermal_slowdown_s)
    return skipped("The driver does not count past slowdowns.");
  return passed("The driver has counted no hardware slowdown, and under a minute of slowing for heat.");
}

Finding check_pcie_replays(const Health& card) {
  // A healthy link repeats a packet now and then. A rollover is four replays in a row, and retrains the link.
  constexpr std::int64_t kManyReplays = 100;
  if (!card.pcie_replays && !card.pcie_replay_rollovers) return skipped("The driver does not count replays.");
  const std::int64_t replays = card.pcie_replays.value_or(0);
  std::string message = fmt::format("Packets that the PCIe link had to send again: {}.", replays);
  const bool was_retrained = card.pcie_replay_rollovers > 0;
  if (was_retrained)
    message += fmt::format(" Times that this retrained it: {}.", card.pcie_replay_rollovers.value_or(0));
  return with_counts(was_retrained || replays >= kManyReplays
                         ? warned(message, "If the count grows, reseat the card, and check the riser.")
                         : passed(message),
                     replays, 0, "replays");
}

}  // namespace

Findings check_faults(const Machine& machine, const records::Gpu& gpu) {
  const std::vector<std::string> on{machine.label_of(gpu)};
  return {named("driver-queries", check_driver_queries(gpu.health), on),
          named("fabric", check_fabric(gpu.health), on),
          named("compute-mode", check_compute_mode(gpu.health), on),
          named("vgpu-license", check_license(gpu.health), on),
          named("temperature", check_temperature(gpu.health), on),
          named("past-slowdowns", check_past_slowdowns(gpu.health), on),
          named("pcie-replays", check_pcie_replays(gpu.health), on)};
}

}  // namespace fullwarp::verify
