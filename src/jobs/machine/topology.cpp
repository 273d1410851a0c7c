#include "jobs/machine/topology.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/text.hpp"
#include "device/cpu/host.hpp"
#include "device/gpu/nvml.hpp"
#include "fullwarp/core/error.hpp"
#include "jobs/machine/slurm_grant.hpp"

namespace fullwarp::jobs {
namespace {

/// A UUID may be cut short, as long as it names one card or one instance.
std::vector<std::size_t> with_uuid(const std::vector<Device>& devices, const std::string& lower) {
  std::vector<std::size_t> found;
  std::set<std::string> meanings;
  for (std::size_t index = 0; index < devices.size(); ++index) {
    const std::string& uuid = lower.starts_with("mig-") ? devices[index].uuid : devices[index].card_uuid;
    if (!to_lower(uuid).starts_with(lower)) continue;
    found.push_back(index);
    meanings.insert(uuid);
  }
  return meanings.size() == 1 ? found : std::vector<std::size_t>();
}

template <class Number>
std::vector<std::size_t> with_name(const std::vector<Device>& devices, std::string_view name,
                                   Number number_of) {
  const std::string lower = to_lower(trim(name));
  if (lower.starts_with("gpu-") || lower.starts_with("mig-")) return with_uuid(devices, lower);
  std::vector<std::size_t> found;
  for (std::size_t index = 0; index < devices.size(); ++index) {
    if (devices[index].is_gpu() && lower == std::to_string(number_of(devices[index]))) found.push_back(index);
  }
  return found;
}

void add_card(const gpu::nvml::Card& card, int index, std::vector<Device>& installed) {
  const auto describe = [&](const gpu::nvml::Card& part) {
    const std::string uuid = part.uuid().value_or("");
    return Device{.name = uuid,
                  .model = part.name().value_or("GPU"),
                  .uuid = uuid,
                  .card_uuid = card.uuid().value_or(""),
                  .card = index,
                  .multiprocessors = part.multiprocessors().value_or(0),
                  .memory_bytes = part.memory().value_or(gpu::nvml::Memory()).total_bytes,
                  .capability = card.capability(),
                  .is_exclusive = part.is_exclusive(),
                  .handle = part.handle()};
  };
  const auto instances = card.mig_instances().value_or(std::vector<gpu::nvml::MigInstance>());
  for (const gpu::nvml::MigInstance& instance : instances) {
    Device& device = installed.emplace_back(describe(gpu::nvml::Card(instance.handle)));
    // As in "NVIDIA A100-SXM4-40GB MIG 2g.10gb".
    device.slices = std::atoi(device.model.substr(device.model.rfind(' ') + 1).c_str());
    device.card_slices = card.mig_slices().value_or(0);
  }
  if (instances.empty() && !card.is_in_mig_mode()) installed.push_back(describe(card));
}

/// CUDA numbers unlike cards fastest first, an order that only CUDA knows.
std::optional<std::string> inherited_devices(const std::vector<Device>& installed) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return std::nullopt;
  const char* order = std::getenv("CUDA_DEVICE_ORDER");
  const bool has_numbers = std::ranges::any_of(split(visible, ','), [](std::string_view entry) {
    return !trim(entry).empty() && entry.find('-') == std::string_view::npos;
  });
  const bool are_alike = std::ranges::all_of(installed, [&](const Device& device) {
    return device.is_instance() || device.model == installed.front().model;
  });
  if (!has_numbers || are_alike || (order != nullptr && std::string_view(order) == "PCI_BUS_ID"))
    return visible;
  std::vector<std::string> uuids;
  for (const gpu::Properties& device : gpu::inventory().devices) uuids.push_back(device.uuid);
  if (uuids.empty()) {
    throw InvalidInput(
        "CUDA_VISIBLE_DEVICES picks among unlike GPUs by number, and CUDA does not say which. "
        "Name them by UUID, or set CUDA_DEVICE_ORDER=PCI_BUS_ID");
  }
  return join(uuids, ",");
}

}  // namespace

bool names_host(std::string_view name) { return to_lower(trim(name)) == kHostDevice; }

std::vector<std::size_t> Topology::named(std::string_view name) const {
  if (names_host(name)) return {host()};
  const std::string lower = to_lower(trim(name));
  return with_name(devices, lower.starts_with("cuda:") ? lower.substr(5) : lower,
                   [](const Device& device) { return device.number.value_or(INT32_MAX); });
}

std::string Topology::listing() const {
  std::vector<std::string> names;
  names.reserve(devices.size());
  for (const Device& device : devices) names.push_back(device.name);
  return join(names, ", ");
}

std::vector<Device> visible_among(const std::vector<Device>& installed, std::string_view visible) {
  std::vector<Device> devices;
  int number = 0;
  for (const std::string_view entry : split(visible, ',')) {
    const std::vector<std::size_t> found =
        with_name(installed, entry, [](const Device& device) { return device.card; });
    // CUDA keeps the entries before the first that it cannot use.
    if (found.empty()) break;
    for (const std::size_t index : found) {
      if (std::ranges::count(devices, installed[index].uuid, &Device::uuid) == 0)
        devices.emplace_back(installed[index]).number = number;
    }
    ++number;
  }
  return devices;
}

Topology make_topology(const std::vector<Device>& installed, const std::optional<std::string>& visible,
                       const std::vector<std::string>& chosen, std::size_t host_bytes) {
  if (visible && visible->find("MIG-GPU-") != std::string::npos)
    throw InvalidInput(
        "CUDA_VISIBLE_DEVICES names an instance as MIG-GPU-…. Use its own UUID, from `nvidia-smi -L`");
  Topology topology{visible ? visible_among(installed, *visible) : installed, installed};
  for (Device& device : topology.devices) {
    if (!visible) device.number = device.card;
    if (!device.is_instance()) device.name = fmt::format("cuda:{}", device.number.value_or(0));
  }
  if (visible && topology.devices.empty())
    topology.why_no_gpu = fmt::format("CUDA_VISIBLE_DEVICES is {}", quote(*visible));
  topology.devices.push_back({.name = kHostDevice, .model = kHostDevice, .memory_bytes = host_bytes});
  if (chosen.empty()) return topology;

  std::set<std::size_t> kept{topology.host()};
  for (const std::string& name : chosen) {
    const std::vector<std::size_t> found = topology.named(name);
    if (found.empty())
      throw InvalidInput(
          fmt::format("--devices: {} is not one of those visible here: {}", quote(name), topology.listing()));
    kept.insert(found.begin(), found.end());
  }
  Topology narrowed{.installed = installed, .why_no_gpu = kept.size() == 1 ? "--devices names none" : ""};
  for (const std::size_t index : kept) narrowed.devices.push_back(topology.devices[index]);
  return narrowed;
}

Topology discover_topology(const std::vector<std::string>& chosen) {
  const gpu::nvml::Listing listing = gpu::nvml::list_cards();
  std::vector<Device> installed;
  for (std::size_t index = 0; index < listing.cards.size(); ++index)
    add_card(listing.cards[index], static_cast<int>(index), installed);
  std::erase_if(installed, [](const Device& device) { return !device.is_gpu(); });
  const std::optional<SlurmGrant> grant = slurm_grant();
  std::optional<std::string> visible = inherited_devices(installed);
  const SlurmGrant limits = grant.value_or(SlurmGrant());
  // Where Slurm hides the other cards, its numbers are not NVML's, and all that NVML shows is ours.
  const bool sees_others_cards = limits.gpus.empty() || split(limits.gpus, ',').size() < listing.cards.size();
  const bool narrows_to_grant = grant && !visible && sees_others_cards;
  if (narrows_to_grant) visible = limits.gpus;
  Topology topology = make_topology(
      installed, visible, chosen,
      std::min(cpu::Host().total_memory().value_or(SIZE_MAX), limits.host_bytes.value_or(SIZE_MAX)));
  topology.granted_cores = limits.cores;
  topology.granted_bytes = limits.host_bytes;
  if (narrows_to_grant && limits.gpus.empty() && chosen.empty())
    topology.why_no_gpu =
        "this Slurm job was given none. If Slurm does not manage them, set CUDA_VISIBLE_DEVICES";
  if (installed.empty())
    topology.why_no_gpu = listing.cards.empty() ? listing.why_empty : "MIG is on, but there is no instance";
  return topology;
}

}  // namespace fullwarp::jobs
