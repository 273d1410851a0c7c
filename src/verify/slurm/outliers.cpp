#include "verify/slurm/outliers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/run_records.hpp"
#include "base/units.hpp"
#include "device/gpu/records.hpp"

namespace fullwarp::verify {
namespace {

template <class Value>
struct NodeValue {
  std::string node;
  std::vector<std::string> devices;
  Value value;
};

/// A GPU's model, and the aspect.
using Group = std::pair<std::string, std::string>;

records::Finding warning(const std::string& node, const std::vector<std::string>& devices,
                         std::string message) {
  return {.id = "outlier",
          .status = records::status::kWarn,
          .message = std::move(message),
          .devices = on_node(node, devices)};
}

void compare_figures(const Group& group, const std::vector<NodeValue<const records::Probe*>>& readings,
                     std::vector<Outlier>& outliers) {
  const records::Probe& first = *readings.front().value;
  const bool is_a_time = first.unit == "µs";
  // What passes through the host's memory or its scheduler varies more.
  const bool is_noisy = is_a_time || first.name.ends_with("pageable") || first.name.ends_with("staged");
  std::vector<double> values;
  values.reserve(readings.size());
  for (const auto& reading : readings) values.push_back(reading.value->value.value_or(0));
  std::ranges::sort(values);
  // The better of the two in the middle, so that of two GPUs the slow one stands out.
  const double usual = values[is_a_time ? (values.size() - 1) / 2 : values.size() / 2];
  for (const auto& [node, devices, probe] : readings) {
    const double value = probe->value.value_or(0);
    const double loss = (is_a_time ? value - usual : usual - value) / usual;
    if (usual <= 0 || loss <= (is_noisy ? 0.25 : 0.1)) continue;
    const std::string unit = first.unit.value_or("");
    records::Finding finding =
        warning(node, devices,
                fmt::format("{} is {} {}, {:.0f}% {} the median of {} {} for {}.", group.second,
                            format_figure(value), unit, 100 * loss, is_a_time ? "above" : "below",
                            format_figure(usual), unit, group.first));
    finding.measured = value;
    finding.expected = usual;
    finding.unit = first.unit;
    outliers.push_back({node, group.second, std::move(finding)});
  }
}

/// Where no value is the commonest, every one is named.
void compare_settings(const Group& group, const std::vector<NodeValue<std::string>>& readings,
                      std::vector<Outlier>& outliers) {
  std::map<std::string, int> counts;
  for (const auto& reading : readings) ++counts[reading.value];
  for (const auto& [node, devices, value] : readings) {
    const std::pair<const std::string, int>* rival = nullptr;
    for (const auto& other : counts) {
      if (other.first != value && (rival == nullptr || other.second > rival->second)) rival = &other;
    }
    if (rival == nullptr || rival->second < counts[value]) continue;
    records::Finding finding =
        warning(node, devices,
                fmt::format("Its {} is {}, but that of {} other{} with {} is {}.", group.second, value,
                            rival->second, rival->second == 1 ? "" : "s", group.first, rival->first));
    finding.measured = value;
    finding.expected = rival->first;
    outliers.push_back({node, group.second, std::move(finding)});
  }
}

void note_settings(const NodeFacts& node, std::map<Group, std::vector<NodeValue<std::string>>>& settings) {
  const std::string model = node.gpus.front().name.value_or("");
  settings[{model, "count of GPUs"}].push_back({node.name, {}, std::to_string(node.gpus.size())});
  if (node.driver) settings[{model, "driver"}].push_back({node.name, {}, *node.driver});
  for (const records::Gpu& gpu : node.gpus) {
    const auto note = [&](const char* aspect, const std::string& value) {
      settings[{gpu.name.value_or(""), aspect}].push_back({node.name, {gpu.device.value_or("")}, value});
    };
    if (gpu.power_limit_w) note("power limit", fmt::format("{:.0f} W", *gpu.power_limit_w));
    if (gpu.health.ecc) note("ECC", *gpu.health.ecc ? "on" : "off");
    if (gpu.health.pcie_max_width)
      note("PCIe width", fmt::format("x{}", gpu.health.pcie_width.value_or(*gpu.health.pcie_max_width)));
  }
}

}  // namespace

std::vector<std::string> on_node(const std::string& node, const std::vector<std::string>& devices) {
  std::vector<std::string> names;
  names.reserve(devices.size());
  for (const std::string& device : devices) names.push_back(fmt::format("{} {}", node, device));
  return names.empty() ? std::vector{node} : names;
}

std::vector<Outlier> find_outliers(std::span<const NodeFacts> nodes) {
  std::map<Group, std::vector<NodeValue<const records::Probe*>>> figures;
  std::map<Group, std::vector<NodeValue<std::string>>> settings;
  for (const NodeFacts& node : nodes) {
    if (node.gpus.empty()) continue;
    note_settings(node, settings);
    for (const records::Probe& probe : node.probes) {
      if (!probe.value || probe.devices.empty()) continue;
      const auto gpu = std::ranges::find(node.gpus, probe.devices.front(), &records::Gpu::device);
      if (gpu == node.gpus.end()) continue;
      std::string aspect = probe.dtype ? probe.name + " " + *probe.dtype : probe.name;
      // Pairs differ by their wiring, so each is set beside the same pair on the other nodes.
      if (probe.devices.size() > 1)
        aspect += fmt::format(" {}–{}", probe.devices.front(), probe.devices.back());
      figures[{gpu->name.value_or(""), aspect}].push_back({node.name, probe.devices, &probe});
    }
  }
  std::vector<Outlier> outliers;
  for (const auto& [group, readings] : figures) compare_figures(group, readings, outliers);
  for (const auto& [group, readings] : settings) compare_settings(group, readings, outliers);
  return outliers;
}

}  // namespace fullwarp::verify
