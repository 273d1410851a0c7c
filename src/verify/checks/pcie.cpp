#include "verify/checks/pcie.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "verify/checks/finding.hpp"
#include "verify/checks/under_load.hpp"

namespace fullwarp::verify {
namespace {

using records::Finding;

struct Link {
  records::Count generation, width;

  void raise_to(const records::Probe& probe) {
    generation = std::max(generation, probe.pcie_generation);
    width = std::max(width, probe.pcie_width);
  }
};

/// The best that was seen while the card worked.
Link link_under_load(const Machine& machine, const records::Gpu& gpu) {
  Link link;
  if (was_read_under_load(gpu, machine)) link.generation = gpu.health.pcie_generation;
  for (const records::Probe& probe : machine.probes) {
    if (ran_on(probe, gpu, machine)) link.raise_to(probe);
  }
  return link;
}

Finding without_pcie(const Design& design) {
  return skipped(design.shares_memory() ? "The GPU shares the host's memory, and has no PCIe slot."
                                        : "The GPU reaches its host over NVLink-C2C, not PCIe.");
}

}  // namespace

Finding check_pcie_width(const Machine& machine, const records::Gpu& gpu, const Design& design) {
  if (!design.uses_pcie()) return without_pcie(design);
  const records::Count loaded = link_under_load(machine, gpu).width;
  const std::int64_t width = loaded.value_or(gpu.health.pcie_width.value_or(0));
  const std::int64_t most = gpu.health.pcie_max_width.value_or(0);
  if (width == 0 || most == 0) return skipped("The driver does not report the PCIe link's width.");
  const std::string runs = fmt::format("The PCIe link runs at x{} of x{}", width, most);
  const auto judged = [&](Finding finding, std::int64_t expected) {
    return with_counts(std::move(finding), width, expected, "lanes");
  };
  if (width >= most) return judged(passed(runs + "."), most);
  if (design.pcie_lanes && width >= *design.pcie_lanes)
    return judged(passed(runs + ", which is usual for this model."), width);
  if (gpu.pcie_slot_width == width) {
    // Boards for two cards split their lanes. Narrower slots are meant for other devices.
    constexpr std::int64_t kSplitSlot = 8;
    const std::string message = runs + ", the most that its slot offers.";
    return width >= design.pcie_lanes.value_or(kSplitSlot)
               ? judged(passed(message), width)
               : judged(warned(message, "Move the card to a wider slot."), most);
  }
  return judged(
      warned(runs + ".", gpu.pcie_slot_width > width
                             ? "Its slot has more lanes, unless the board gives them to another. Reseat the "
                               "card, and check the riser."
                             : "Unless the slot has no more lanes, reseat the card, and check the riser."),
      most);
}

// An idle link drops to a lower generation to save power, so a low one counts only under load.
Finding check_pcie_generation(const Machine& machine, const records::Gpu& gpu, const Design& design) {
  if (!design.uses_pcie()) return without_pcie(design);
  const records::Health& card = gpu.health;
  const records::Count loaded = link_under_load(machine, gpu).generation;
  const records::Count now = loaded ? loaded : card.pcie_generation;
  if (!now || !card.pcie_max_generation)
    return skipped("The driver does not report the PCIe link's generation.");
  const std::int64_t slot = *card.pcie_max_generation;
  const std::int64_t best = std::max(slot, card.pcie_card_generation.value_or(0));
  const std::string runs = fmt::format("The PCIe link runs at generation {} of {}", *now, best);
  if (*now >= best) return with_counts(passed(runs + "."), *now, best, "generation");
  if (!loaded && *now < slot)
    return skipped(fmt::format(
        "{} at rest, which saves power. It was not seen under load; its slot allows {}.", runs, slot));
  if (*now < slot)
    return with_counts(
        warned(runs + " under load.", "Check the slot's speed in the firmware's settings, and the riser."),
        *now, best, "generation");
  // A card is often one generation newer than its board.
  const std::string message = runs + ", the most that its slot offers.";
  if (*now + 1 == best) return with_counts(passed(message), *now, slot, "generation");
  return with_counts(warned(message,
                            "Check the slot's speed in the firmware's settings, and the riser. Otherwise it "
                            "takes a newer slot."),
                     *now, best, "generation");
}

records::Number pcie_peak(const Machine& machine, const records::Gpu& gpu, const records::Probe& probe) {
  const records::Health& card = gpu.health;
  if (!card.pcie_max_generation || !card.pcie_max_width) return std::nullopt;
  Link link = link_under_load(machine, gpu);
  if (ran_on(probe, gpu, machine)) link.raise_to(probe);
  const auto generation = static_cast<int>(link.generation.value_or(*card.pcie_max_generation));
  const std::int64_t width = link.width.value_or(card.pcie_width.value_or(*card.pcie_max_width));
  // The first two generations send 10 bits for 8; later ones 130 for 128, from 8 GT/s up.
  const double lane = generation < 3 ? 0.25 * generation : std::ldexp(128.0 / 130, generation - 3);
  return lane * static_cast<double>(width);
}

}  // namespace fullwarp::verify
