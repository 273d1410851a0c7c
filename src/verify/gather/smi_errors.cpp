#include "verify/gather/smi_errors.hpp"

#include <algorithm>
#include <array>
#include <pugixml.hpp>

#include "base/text.hpp"
#include "device/gpu/fault_names.hpp"
#include "device/gpu/records.hpp"

namespace fullwarp::verify {
namespace {

/// The readings, and their order, are those of device/gpu/nvml_health.cpp.
constexpr auto kReadingPaths = std::to_array<Named<const char*>>({
    {"name", "product_name"},
    {"temperature", "temperature/gpu_temp"},
    {"clocks", "clocks/sm_clock"},
    {"memory", "fb_memory_usage"},
    {"ecc-errors", "ecc_errors/volatile"},
    {"ecc-errors", "ecc_errors/aggregate"},
    {"remapped-rows", "remapped_rows"},
    {"retired-pages", "retired_pages"},
    {"fan", "fan_speed"},
    {"power", "power_readings/power_draw"},
    {"power", "gpu_power_readings/power_draw"},
    {"power", "gpu_power_readings/average_power_draw"},
    {"power", "gpu_power_readings/instant_power_draw"},
    {"utilization", "utilization/gpu_util"},
    {"performance-state", "performance_state"},
    {"throttle-reasons", "clocks_event_reasons"},
    {"throttle-reasons", "clocks_throttle_reasons"},
    {"pcie", "pci/pci_gpu_link_info/link_widths"},
    {"pcie", "pci/pci_gpu_link_info/pcie_gen/current_link_gen"},
    {"ecc-mode", "ecc_mode"},
    {"mig-mode", "mig_mode"},
    {"compute-mode", "compute_mode"},
    {"fabric", "fabric/state"},
    {"recovery-action", "gpu_recovery_action"},
    {"inforom", "inforom_version"},
    {"uuid", "uuid"},
    {"vbios", "vbios_version"},
    {"power-limit", "power_readings/enforced_power_limit"},
    {"power-limit", "gpu_power_readings/current_power_limit"},
    {"memory-temperature", "temperature/memory_temp"},
    {"pcie-replays", "pci/replay_counter"},
});

/// The error's usual name, or nothing. Some drivers put it in brackets, or add advice.
std::string error_among(std::span<const Named<int>> errors, std::string_view value) {
  value = trim(value);
  if (value.starts_with('[')) value.remove_prefix(1);
  const std::string lower = to_lower(value);
  for (const auto& [name, status] : errors) {
    if (lower.starts_with(to_lower(name))) return name_in(errors, status);
  }
  return {};
}

std::string error_below(const pugi::xml_node& node, std::span<const Named<int>> errors) {
  std::string error = error_among(errors, node.value());
  if (!error.empty()) return error;
  static_cast<void>(node.find_node([&](const pugi::xml_node& inner) {
    // A program may have any name.
    if (std::string_view(inner.parent().name()) != "process_name") error = error_among(errors, inner.value());
    return !error.empty();
  }));
  return error;
}

}  // namespace

bool is_smi_error(std::string_view value) {
  return !error_among(gpu::kCardErrors, value).empty() || !error_among(gpu::kQueryErrors, value).empty();
}

std::vector<records::FailedQuery> failed_queries_in(const pugi::xml_node& gpu) {
  std::vector<records::FailedQuery> failed;
  for (const auto& [reading, path] : kReadingPaths) {
    const pugi::xml_node node = gpu.first_element_by_path(path);
    std::string error = error_below(node, gpu::kCardErrors);
    if (error.empty()) error = error_below(node, gpu::kQueryErrors);
    if (!error.empty() && (failed.empty() || failed.back().reading != reading))
      failed.push_back({std::string(reading), error});
  }
  // Anywhere else, only an error that is about the whole card counts.
  for (const pugi::xml_node section : gpu.children()) {
    const std::string error = error_below(section, gpu::kCardErrors);
    if (!error.empty() && std::ranges::count(failed, error, &records::FailedQuery::error) == 0)
      failed.push_back({section.type() == pugi::node_element ? section.name() : gpu.name(), error});
  }
  return failed;
}

std::set<std::string> cards_with_inforom_warning(std::string_view text) {
  constexpr std::string_view kWarning = "WARNING: infoROM is corrupted";
  std::set<std::string> addresses;
  for (std::size_t at = text.find(kWarning); at != std::string_view::npos; at = text.find(kWarning, at + 1)) {
    // As in " at gpu 0000:3B:00.0".
    constexpr std::size_t kLongestEnding = 32;
    std::string_view ending = text.substr(at + kWarning.size(), kLongestEnding);
    ending = trim(ending.substr(0, ending.find_first_of("<\n")));
    addresses.insert(to_lower(ending.substr(ending.rfind(' ') + 1)));
  }
  return addresses;
}

std::vector<std::string> smi_failures(std::string_view text) {
  constexpr std::array kStarts{"Unable to determine the device handle", "Failed to initialize NVML",
                               "NVIDIA-SMI has failed", "No devices were found"};
  std::vector<std::string> lines;
  for (const std::string_view line : split(text, '\n')) {
    if (std::ranges::any_of(kStarts, [&](const char* start) { return trim(line).starts_with(start); }))
      lines.push_back(printable(trim(line)));
  }
  return lines;
}

}  // namespace fullwarp::verify
