#include "verify/gather/smi_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <pugixml.hpp>

#include "core/names.hpp"
#include "core/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::verify {
namespace {

using Node = pugi::xml_node;
using Paths = std::initializer_list<const char*>;

/// The first of `paths` that has a value: tags were renamed over the years.
records::Text smi_text(Node node, Paths paths) {
  for (const char* path : paths) {
    const std::string_view text = trim(node.first_element_by_path(path).child_value());
    const bool is_unknown = text.empty() || text == "N/A" || text.starts_with('[') ||
                            text.starts_with("Unknown Error") || text.starts_with("GPU is lost");
    if (!is_unknown) return std::string(text);
  }
  return std::nullopt;
}

/// The names that NVML's reasons have in our records.
constexpr auto kSmiReasons =
    std::to_array<Named<std::string_view>>({{"applications_clocks_setting", "clock-setting"},
                                            {"sw_power_cap", "power-cap"},
                                            {"hw_slowdown", "hardware-slowdown"},
                                            {"hw_thermal_slowdown", "hardware-thermal"},
                                            {"hw_power_brake_slowdown", "power-brake"},
                                            {"sync_boost", "sync-boost"},
                                            {"sw_thermal_slowdown", "thermal"},
                                            {"display_clocks_setting", "display-clock"}});

class SmiReader {
 public:
  SmiReader(std::string_view text, std::string source) : text_(text), source_(std::move(source)) {}

  [[noreturn]] void refuse(std::ptrdiff_t offset, std::string_view why) const {
    const auto before = text_.substr(0, static_cast<std::size_t>(std::max<std::ptrdiff_t>(offset, 0)));
    throw InvalidInput(fmt::format("{}:{}: {}", source_, 1 + std::ranges::count(before, '\n'), why));
  }

  /// "16x", "300.00 W". Words in its place, such as "Not Supported", mean that it is unknown.
  [[nodiscard]] records::Number number(Node node, Paths paths, std::string_view unit = "") const {
    for (const char* path : paths) {
      std::string text = smi_text(node, {path}).value_or("");
      if (text.empty() || std::isalpha(static_cast<unsigned char>(text.front())) != 0) continue;
      double value = 0;
      const auto [end, error] =
          std::from_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed);
      const std::string_view rest = trim(end);
      // Drivers before 331 call a MiB an MB.
      const bool has_the_unit = rest.empty() || rest == unit || (unit == "MiB" && rest == "MB");
      // So that a count, and the sum of a few, fits in 64 bits.
      constexpr double kLargest = 1e18;
      if (error == std::errc() && value >= 0 && value < kLargest && has_the_unit) return value;
      const Node wrong = node.first_element_by_path(path);
      refuse(wrong.offset_debug(), fmt::format("<{}> is {}, and not a number{}{}", wrong.name(), quote(text),
                                               unit.empty() ? "" : " followed by ", unit));
    }
    return std::nullopt;
  }

  [[nodiscard]] records::Count count(Node node, Paths paths, std::string_view unit = "") const {
    const records::Number value = number(node, paths, unit);
    return value ? records::Count(static_cast<std::int64_t>(*value)) : std::nullopt;
  }

  [[nodiscard]] records::Count sum(Node node, Paths paths) const {
    records::Count total;
    for (const char* path : paths) {
      if (const records::Count part = count(node, {path})) total = total.value_or(0) + *part;
    }
    return total;
  }

  [[nodiscard]] records::Gpu gpu(Node node, const Rules& rules) const {
    const Node power = node.child("gpu_power_readings").empty() ? node.child("power_readings")
                                                                : node.child("gpu_power_readings");
    records::Gpu gpu{.name = smi_text(node, {"product_name"}),
                     .uuid = smi_text(node, {"uuid"}),
                     .memory_mib = number(node, {"fb_memory_usage/total", "memory_usage/total"}, "MiB"),
                     .max_sm_clock_mhz = number(node, {"max_clocks/sm_clock"}, "MHz"),
                     .power_limit_w = number(power,
                                             {"enforced_power_limit", "current_power_limit", "power_limit",
                                              "gpu_ceiling_power_limit/current_power_limit"},
                                             "W"),
                     .mig_instances = mig_instances(node),
                     .pci_bus_id = smi_text(node, {"pci/pci_bus_id"}),
                     .health = health(node)};
    gpu.health.default_power_limit_w =
        number(power, {"default_power_limit", "gpu_ceiling_power_limit/default_power_limit"}, "W");
    if (!gpu.pci_bus_id && !node.attribute("id").empty()) gpu.pci_bus_id = node.attribute("id").value();
    gpu.capability = rules.capability_of(gpu.name.value_or(""), device_id(node),
                                         smi_text(node, {"product_architecture"}).value_or(""));
    return gpu;
  }

 private:
  static records::Flag flag(Node node, Paths paths) {
    const std::string text = to_lower(smi_text(node, paths).value_or(""));
    if (text == "enabled" || text == "yes" || text == "active") return true;
    return text == "disabled" || text == "no" || text == "not active" ? records::Flag(false) : std::nullopt;
  }

  /// Cards that repair nothing say No to the `alarms` too, so those count only when they say Yes.
  static records::Flag any_flag(Node node, Paths paths, Paths alarms) {
    records::Flag any;
    for (const char* path : paths) any = std::max(any, flag(node, {path}));
    return std::ranges::any_of(alarms, [&](const char* path) { return flag(node, {path}) == true; }) ? true
                                                                                                     : any;
  }

  /// "20B210DE": the device, then NVIDIA as its vendor.
  static std::optional<long> device_id(Node node) {
    const std::string text = smi_text(node, {"pci/pci_device_id"}).value_or("");
    const long both = std::strtol(text.c_str(), nullptr, 16);
    return (both & 0xffff) == 0x10de ? std::optional(both >> 16) : std::nullopt;
  }

  [[nodiscard]] std::optional<std::vector<records::MigInstance>> mig_instances(Node node) const {
    // Such as "Insufficient Permissions".
    if (smi_text(node, {"mig_devices"}).value_or("None") != "None") return std::nullopt;
    std::vector<records::MigInstance> instances;
    for (const Node instance : node.child("mig_devices").children("mig_device")) {
      instances.push_back(
          {.memory_mib = number(instance, {"fb_memory_usage/total"}, "MiB"),
           .multiprocessors = count(instance, {"device_attributes/shared/multiprocessor_count"})});
    }
    return instances;
  }

  static std::optional<std::vector<std::string>> throttle_reasons(Node node) {
    std::optional<std::vector<std::string>> reasons;
    for (const auto& [tag, name] : kSmiReasons) {
      const std::string newer = fmt::format("clocks_event_reasons/clocks_event_reason_{}", tag);
      const std::string older = fmt::format("clocks_throttle_reasons/clocks_throttle_reason_{}", tag);
      const records::Flag active = flag(node, {newer.c_str(), older.c_str()});
      if (active && !reasons) reasons.emplace();
      if (reasons && active == true) reasons->emplace_back(name);
    }
    return reasons;
  }

  /// Those that only draw, such as a desktop, do not count.
  static records::Count computing_processes(Node node) {
    const Node list =
        node.child("processes").empty() ? node.child("compute_processes") : node.child("processes");
    if (list.empty() || !trim(list.child_value()).empty()) return std::nullopt;
    const auto processes = list.children("process_info");
    return std::count_if(processes.begin(), processes.end(),
                         [](Node process) { return smi_text(process, {"type"}) != "G"; });
  }

  /// Newer drivers split the count for SRAM in two. A report that has both must not count them twice.
  [[nodiscard]] records::Count uncorrected(Node counters) const {
    const records::Count split_sram =
        sum(counters, {"sram_uncorrectable_parity", "sram_uncorrectable_secded"});
    if (!split_sram) return sum(counters, {"double_bit/total", "dram_uncorrectable", "sram_uncorrectable"});
    return *split_sram + sum(counters, {"double_bit/total", "dram_uncorrectable"}).value_or(0);
  }

  static records::Flag repair_pending(Node node) {
    // Any action counts, since drivers add new ones; the words for a query that failed do not.
    const std::string action = smi_text(node, {"gpu_recovery_action"}).value_or("None");
    if (action != "None" && action != "Not Supported" && action != "Insufficient Permissions") return true;
    return any_flag(node,
                    {"remapped_rows/remapped_row_pending", "retired_pages/pending_retirement",
                     "retired_pages/pending_blacklist"},
                    {"ecc_errors/channel_repair_pending", "ecc_errors/tpc_repair_pending",
                     "gpu_reset_status/reset_required"});
  }

  [[nodiscard]] records::Health health(Node node) const {
    const Node link = node.first_element_by_path("pci/pci_gpu_link_info");
    const Node errors = node.child("ecc_errors");
    return {.pcie_generation = count(link, {"pcie_gen/current_link_gen"}),
            .pcie_max_generation = count(link, {"pcie_gen/max_link_gen"}),
            .pcie_card_generation = count(link, {"pcie_gen/max_device_link_gen"}),
            .pcie_width = count(link, {"link_widths/current_link_width"}, "x"),
            .pcie_max_width = count(link, {"link_widths/max_link_width"}, "x"),
            .ecc = flag(node, {"ecc_mode/current_ecc"}),
            .ecc_pending = flag(node, {"ecc_mode/pending_ecc"}),
            .ecc_corrected =
                sum(errors.child("volatile"), {"single_bit/total", "sram_correctable", "dram_correctable"}),
            .ecc_uncorrected = uncorrected(errors.child("volatile")),
            .ecc_uncorrected_lifetime = uncorrected(errors.child("aggregate")),
            .retired_pages = sum(node.child("retired_pages"), {"multiple_single_bit_retirement/retired_count",
                                                               "double_bit_retirement/retired_count"}),
            .remapped_rows = sum(node.child("remapped_rows"), {"remapped_row_corr", "remapped_row_unc"}),
            .repair_pending = repair_pending(node),
            .repair_failed =
                any_flag(node, {"remapped_rows/remapped_row_failure"},
                         {"ecc_errors/aggregate/sram_threshold_exceeded", "ecc_errors/unrepairable_memory"}),
            .temperature_c = number(node, {"temperature/gpu_temp"}, "C"),
            .utilization_percent = number(node, {"utilization/gpu_util"}, "%"),
            .sm_clock_mhz = number(node, {"clocks/sm_clock"}, "MHz"),
            .throttle_reasons = throttle_reasons(node),
            .mig = flag(node, {"mig_mode/current_mig"}),
            .mig_pending = flag(node, {"mig_mode/pending_mig"}),
            .other_processes = computing_processes(node)};
  }

  std::string_view text_;
  std::string source_;
};

}  // namespace

Machine parse_smi_report(std::string_view text, const std::string& source, const Rules& rules) {
  const SmiReader reader(text, source);
  pugi::xml_document document;
  const pugi::xml_parse_result parsed =
      document.load_buffer(text.data(), text.size(), pugi::parse_default, pugi::encoding_utf8);
  if (!parsed) reader.refuse(parsed.offset, fmt::format("it is not whole XML: {}", parsed.description()));
  const Node log = document.child("nvidia_smi_log");
  if (log.empty())
    reader.refuse(0, "it has no <nvidia_smi_log>. Make it with `nvidia-smi -q -x > report.xml`");
  if (const Node second = log.next_sibling("nvidia_smi_log"))
    reader.refuse(second.offset_debug(), "a second report starts here. Give one");

  Machine machine{.environment = {.driver = smi_text(log, {"driver_version", "kmd_version"})}};
  for (const Node node : log.children("gpu")) machine.gpus.push_back(reader.gpu(node, rules));
  if (machine.gpus.empty()) reader.refuse(log.offset_debug(), "the report describes no GPU");
  machine.environment.gpu = machine.gpus.front().name;
  machine.environment.capability = machine.gpus.front().capability;
  if (const records::Count attached = reader.count(log, {"attached_gpus"});
      attached > std::ssize(machine.gpus)) {
    machine.gaps.push_back({.id = "gpu",
                            .status = records::status::kSkip,
                            .message = fmt::format("The report describes {} of the machine's {} GPUs.",
                                                   machine.gpus.size(), attached.value_or(0))});
  }
  return machine;
}

}  // namespace fullwarp::verify
