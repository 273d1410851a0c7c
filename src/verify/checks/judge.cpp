#include <fmt/core.h>

#include <algorithm>

#include "device/gpu/records.hpp"
#include "verify/checks/checks.hpp"
#include "verify/checks/finding.hpp"

namespace fullwarp::verify {

namespace {

void keep_one_warning_for_each_cause(const records::Health& card, Findings& findings) {
  const auto of = [&](std::string_view id) -> records::Finding& {
    return *std::ranges::find(findings, id, &records::Finding::id);
  };
  const auto refer = [&](std::string_view id, std::string_view to) {
    records::Finding& finding = of(id);
    if (finding.status != records::status::kWarn || !of(to).remedy) return;
    finding = named(finding.id, skipped(fmt::format("{} See `{}`.", finding.message.value_or(""), to)),
                    finding.devices);
  };
  const auto is_held_by = [&](std::string_view reason) {
    const auto& reasons = of("throttling").measured;
    return reasons && std::get_if<std::string>(&*reasons) != nullptr &&
           std::get<std::string>(*reasons).find(reason) != std::string::npos;
  };
  if (is_held_by(card.power_brake_s > 0 ? "power-brake" : "thermal")) refer("past-slowdowns", "throttling");
  if (!(card.power_brake_s > 0)) refer("past-slowdowns", "temperature");
  if (is_held_by("thermal")) {
    refer("temperature", "throttling");
    refer("throttling", "temperature");
  }
  if (card.ecc_uncorrected_lifetime > 0) refer("ecc-errors", "retired-memory");
  if (card.ecc_uncorrected > 0) refer("retired-memory", "ecc-errors");
}

}  // namespace

Findings judge(const Machine& machine, const Rules& rules) {
  Findings findings = machine.gaps;
  const auto add = [&](Findings more) { std::ranges::move(more, std::back_inserter(findings)); };
  add(check_software(machine, rules));
  for (const records::Gpu& gpu : machine.gpus) {
    Findings of_card = check_faults(machine, gpu);
    std::ranges::move(check_card(machine, gpu, rules), std::back_inserter(of_card));
    keep_one_warning_for_each_cause(gpu.health, of_card);
    add(std::move(of_card));
  }
  add(check_xids(machine));
  add(check_platform(machine));
  add(check_probes(machine, rules));
  return findings;
}

}  // namespace fullwarp::verify
