#include <fmt/core.h>

#include <algorithm>

#include "base/run_records.hpp"
#include "base/text.hpp"
#include "device/gpu/fault_names.hpp"
#include "device/gpu/records.hpp"
#include "verify/checks/checks.hpp"
#include "verify/checks/clocks.hpp"
#include "verify/checks/finding.hpp"
#include "verify/checks/pcie.hpp"
#include "verify/results/records.hpp"
#include "verify/rules/facts.hpp"

namespace fullwarp::verify {
namespace {

using records::Finding;
using records::Health;

Finding check_tensor_cores(const Rules& rules, const Facts& facts) {
  const std::optional<Hardware> hardware = rules.hardware_for(facts);
  if (!hardware)
    return skipped(facts.contains("capability") ? "No rule describes this capability."
                                                : "The card's capability is unknown.");
  std::vector<std::string> with;
  std::vector<std::string> without;
  for (const char* format : {"fp16", "int8", "bf16", "tf32", "fp8"})
    (hardware->rates.contains(format) && hardware->rates.at(format) > 0 ? with : without)
        .emplace_back(format);
  if (hardware->rates.contains("fp4")) with.emplace_back("fp4");
  std::vector<std::string> ruled_out;
  for (const CardFeature& feature : rules.features) {
    if (feature.needs.hold_for(facts) == false) ruled_out.push_back(feature.name);
  }
  std::string message =
      with.empty() ? "It has no tensor cores." : "Tensor cores for " + join(with, ", ") + ".";
  if (!with.empty() && !without.empty())
    message += " None for " + join(without, ", ") + ": those are emulated or refused.";
  if (!ruled_out.empty()) message += " It cannot run " + join(ruled_out, ", nor ") + ".";
  Finding finding = with_values(passed(message), join(with, " "), std::nullopt);
  finding.source = hardware->source;
  return finding;
}

Finding check_nvlink(const records::Gpu& gpu, std::size_t gpus, const Design& design) {
  const auto& links = gpu.health.nvlinks;
  if (!links || links->empty())
    return skipped(links ? "The driver shows no NVLink on this card." : "Nothing is known of NVLink.");
  const std::int64_t active = std::ranges::count_if(*links, &records::NvLink::active);
  const std::int64_t listed = std::ssize(*links);
  const std::int64_t wired = std::clamp(design.nvlinks.value_or(listed), active, listed);
  const std::string up =
      fmt::format("{} of {} links are up.", active, wired) +
      (wired < listed ? fmt::format(" This model leaves {} more unwired.", listed - wired) : "");
  // A lone GPU has no one to link to, and a plug-in card's bridge is an extra.
  const auto is_called = [&](const char* words) { return Condition(words).holds_for(gpu.name.value_or("")); };
  // From Hopper on, it is the plug-in cards whose names say so. A GH200 is a module with a host of its own.
  const bool sits_on_a_board =
      is_called("SXM*") || (Condition(">=9, <11").holds_for(gpu.capability.value_or("")) &&
                            !is_called("PCIe") && !is_called("NVL") && !is_called("GH200"));
  if (active == 0 && (gpus == 1 || !sits_on_a_board)) return skipped(up + " No bridge or peer is attached.");
  const char* remedy = sits_on_a_board
                           ? "Unless the board wires only some, reseat the card; with NVSwitch, start "
                             "nvidia-fabricmanager."
                           : "Fit every bridge that the card takes, and reseat them.";
  return with_counts(active == wired ? passed(up) : warned(up, remedy), active, wired, "links");
}

std::string on_or_off(bool on) { return on ? "on" : "off"; }

Finding check_ecc_mode(const records::Gpu& gpu, const Design& design) {
  const Health& card = gpu.health;
  if (!card.ecc) return skipped("The card reports no ECC.");
  Finding finding = passed("ECC is on.");
  if (!*card.ecc && design.ecc == false) {
    finding = passed("ECC is off, as is usual for this model.");
  } else if (!*card.ecc && !gpu.name) {
    finding = skipped("ECC is off, which is usual for some models. This card's model is unknown.");
  } else if (!*card.ecc) {
    finding =
        warned("ECC is off, so errors in memory go unseen.", "As root, run `nvidia-smi -e 1`, and reboot.");
  }
  if (card.ecc_pending && card.ecc_pending != card.ecc)
    finding = warned(
        fmt::format("ECC is {}, and will be {} after a reboot.", on_or_off(*card.ecc), on_or_off(!*card.ecc)),
        "Reboot, or undo the change with `nvidia-smi -e`.");
  return with_values(finding, on_or_off(*card.ecc), design.ecc == false ? "on or off" : "on");
}

Finding check_ecc_errors(const Health& card) {
  // A few corrected errors are what ECC is for.
  constexpr std::int64_t kManyCorrected = 100;
  const std::int64_t now = card.ecc_uncorrected.value_or(0);
  const std::int64_t ever = card.ecc_uncorrected_lifetime.value_or(0);
  const std::int64_t corrected = card.ecc_corrected.value_or(0);
  if (now > 0) {
    return with_counts(
        failed(fmt::format("Uncorrected memory errors since the driver was loaded: {}.", now),
               "Stop its work, reset the GPU or reboot, and run --level full. If more come, replace it."),
        now, 0, "errors");
  }
  if (ever > 0)
    return with_counts(warned(fmt::format("Uncorrected memory errors earlier in the card's life: {}.", ever),
                              "Run --level full, and watch for new ones."),
                       ever, 0, "errors");
  if (corrected >= kManyCorrected)
    return with_counts(
        warned(fmt::format("Corrected memory errors since the driver was loaded: {}.", corrected),
               "Run --level full, and watch whether they grow."),
        corrected, 0, "errors");
  if (!card.ecc_uncorrected) return skipped("The card counts no memory errors.");
  return with_counts(passed(fmt::format("No uncorrected memory errors, and {} corrected.", corrected)), 0, 0,
                     "errors");
}

/// Empty if the card needs neither a reset nor a replacement.
std::optional<Finding> check_repairs(const Health& card) {
  // NVIDIA's bar for a replacement; the table holds 64.
  constexpr std::int64_t kTooManyPages = 60;
  constexpr const char* kReplace = "Replace the card.";
  constexpr const char* kResetIt = "Stop its work, and reset the GPU or reboot.";
  if (card.sram_threshold_exceeded == true)
    return failed("The card's SRAM has had more uncorrectable errors than NVIDIA's threshold.", kReplace);
  if (card.unrepairable_memory == true || card.repair_failed == true || card.retired_pages >= kTooManyPages)
    return failed("The card has more faulty memory than it can repair.", kReplace);
  if (card.channel_repair_pending == true)
    return failed("The repair of a memory channel is waiting for a reset.", kResetIt);
  if (card.tpc_repair_pending == true)
    return failed("The repair of a cluster of multiprocessors (TPC) is waiting for a reset.", kResetIt);
  if (card.recovery_action && card.recovery_action != gpu::kNoRecoveryAction)
    return failed(fmt::format("The driver asks for the recovery action \"{}\".", *card.recovery_action),
                  card.recovery_action->ends_with("Reboot")
                      ? "Stop its work, and reboot. `dmesg` has the cause."
                      : "Stop its work, and take that action: `nvidia-smi -r` as root resets a GPU. `dmesg` "
                        "has the cause.");
  if (card.repair_pending == true) return failed("A repair is waiting for a reset.", kResetIt);
  return std::nullopt;
}

Finding check_retired_memory(const Health& card) {
  const std::int64_t count = card.retired_pages.value_or(0) + card.remapped_rows.value_or(0);
  const bool is_counted = card.retired_pages || card.remapped_rows;
  const std::string so_far =
      fmt::format("{}: {}.", card.remapped_rows ? "Remapped rows" : "Retired pages", count);
  Finding finding =
      count == 0 ? passed(so_far) : warned(so_far, "They are out of use. Watch whether they grow.");
  if (const std::optional<Finding> repair = check_repairs(card)) {
    finding = *repair;
    if (is_counted) finding.message = finding.message.value_or("") + " " + so_far;
  } else if (card.banks_without_spare_rows > 0) {
    finding = warned(fmt::format("{} Memory banks with no spare row left: {}.", so_far,
                                 card.banks_without_spare_rows.value_or(0)),
                     "The next fault in such a bank cannot be repaired. Plan to replace the card.");
  } else if (!is_counted && !card.repair_pending && !card.repair_failed) {
    return skipped("The card reports no retired pages or remapped rows.");
  }
  return with_counts(finding, count, 0, card.remapped_rows ? "rows" : "pages");
}

Finding check_power_limit(const records::Gpu& gpu) {
  const records::Number& normal = gpu.health.default_power_limit_w;
  if (!gpu.power_limit_w || !normal) return skipped("The driver does not report the power limit.");
  const std::string limit =
      fmt::format("The power limit is {:.0f} W; the default is {:.0f} W.", *gpu.power_limit_w, *normal);
  // The driver may round the two differently.
  constexpr double kRoundingWatts = 1;
  return with_values(
      *gpu.power_limit_w + kRoundingWatts >= *normal
          ? passed(limit)
          : warned(limit, fmt::format("Unless that is meant, run `nvidia-smi -pl {:.0f}` as root.", *normal)),
      *gpu.power_limit_w, *normal, "W");
}

Finding check_mig(const records::Gpu& gpu) {
  const std::vector<records::MigInstance> instances =
      gpu.mig_instances.value_or(std::vector<records::MigInstance>());
  const Health& card = gpu.health;
  if (!card.mig && instances.empty()) return skipped("The card reports no MIG.");
  std::vector<std::string> layout;
  layout.reserve(instances.size());
  for (const records::MigInstance& one : instances)
    layout.push_back(one.name.value_or(
        fmt::format("{} SMs with {:.0f} MiB", one.multiprocessors.value_or(0), one.memory_mib.value_or(0))));
  const bool is_on = card.mig.value_or(true);
  Finding finding = passed("MIG is off.");
  if (card.mig_pending && card.mig_pending != is_on)
    finding =
        warned(fmt::format("MIG is {}, and will be {} after a reset.", on_or_off(is_on), on_or_off(!is_on)),
               "Reset the GPU, or undo the change with `nvidia-smi -mig`.");
  if (is_on && !layout.empty()) {
    finding = warned(fmt::format("MIG is on, so a job gets only one of its instances. It has {}: {}.",
                                 layout.size(), join(layout, "; ")),
                     "Unless that is meant, remove them, and run `nvidia-smi -mig 0` as root.");
  } else if (is_on && gpu.mig_instances) {
    finding =
        failed("MIG is on with no instance, so CUDA cannot use the card.",
               "As root, create instances with `nvidia-smi mig -cgi ... -C`, or run `nvidia-smi -mig 0`.");
  } else if (is_on) {
    finding = warned("MIG is on, and its instances are unknown.", "`nvidia-smi -L` lists them.");
  }
  return with_values(finding, on_or_off(is_on), "off");
}

Finding check_other_processes(const Health& card) {
  if (!card.other_processes) return skipped("The driver does not list the card's processes.");
  const std::int64_t count = *card.other_processes;
  return with_counts(
      count == 0
          ? passed("No other process computes on the card.")
          : warned(
                fmt::format("Other processes that compute on the card, and may slow the probes: {}.", count),
                "`nvidia-smi` names them. Stop them for a clean figure."),
      count, 0, "processes");
}

}  // namespace

Findings check_card(const Machine& machine, const records::Gpu& gpu, const Rules& rules) {
  const Design design = design_of(machine, gpu, rules);
  const std::vector<std::string> on{machine.label_of(gpu)};
  return {named("tensor-cores", check_tensor_cores(rules, facts_of(machine, &gpu)), on),
          named("pcie-width", check_pcie_width(machine, gpu, design), on),
          named("pcie-generation", check_pcie_generation(machine, gpu, design), on),
          named("nvlink", check_nvlink(gpu, machine.gpus.size(), design), on),
          named("ecc-mode", check_ecc_mode(gpu, design), on),
          named("ecc-errors", check_ecc_errors(gpu.health), on),
          named("retired-memory", check_retired_memory(gpu.health), on),
          named("power-limit", check_power_limit(gpu), on),
          named("throttling", check_clocks(machine, gpu, design), on),
          named("mig", check_mig(gpu), on),
          named("other-processes", check_other_processes(gpu.health), on)};
}

}  // namespace fullwarp::verify
