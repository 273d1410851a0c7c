#include "verify/gather/smi_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <pugixml.hpp>

#include "base/names.hpp"
#include "base/run_records.hpp"
#include "base/text.hpp"
#include "device/gpu/fault_names.hpp"
#include "device/gpu/records.hpp"
#include "fullwarp/core/error.hpp"
#include "verify/gather/smi_errors.hpp"
#include "verify/gather/smi_text.hpp"

namespace fullwarp::verify {
namespace {

using XmlNode = pugi::xml_node;
using Paths = std::initializer_list<const char*>;

/// The first of `paths` that has a value: tags were renamed over the years.
records::Text smi_text(XmlNode node, Paths paths) {
  for (const char* path : paths) {
    const std::string_view text = trim(node.first_element_by_path(path).child_value());
    const bool is_unknown = text.empty() || text == "N/A" || text.starts_with('[') || is_smi_error(text);
    if (!is_unknown) return std::string(text);
  }
  return std::nullopt;
}

/// For a state of which drivers may add new ones: any words count, but those for a query that gave nothing.
records::Text smi_state(XmlNode node, const char* path) {
  constexpr std::array kNoAnswers{"not supported", "insufficient permissions", "function not found",
                                  "deprecated", "requested functionality has been deprecated"};
  records::Text text = smi_text(node, {path});
  return std::ranges::count(kNoAnswers, to_lower(text.value_or(""))) > 0 ? std::nullopt : text;
}

/// In the spelling that `known` has for it, if it has one.
records::Text smi_state(XmlNode node, const char* path, std::span<const char* const> known) {
  records::Text text = smi_state(node, path);
  const auto usual =
      std::ranges::find_if(known, [&](const char* name) { return same_name(text.value_or(""), name); });
  return usual == known.end() ? text : *usual;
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
  /// So that a count, and the sum of a few, fits in 64 bits.
  static constexpr double kLargest = 1e18;

 public:
  SmiReader(std::string_view text, std::string source) : text_(text), source_(std::move(source)) {}

  [[noreturn]] void refuse(std::ptrdiff_t offset, std::string_view why) const {
    const auto before = text_.substr(0, static_cast<std::size_t>(std::max<std::ptrdiff_t>(offset, 0)));
    throw InvalidInput(fmt::format("{}:{}: {}", source_, 1 + std::ranges::count(before, '\n'), why));
  }

  [[noreturn]] void refuse(XmlNode node, std::string_view why) const {
    refuse(node.attribute(kTextOffset).as_llong(node.offset_debug()), why);
  }

  /// "16x", "300.00 W". Words in its place, such as "Not Supported", mean that it is unknown.
  [[nodiscard]] records::Number number(XmlNode node, Paths paths, std::string_view unit = "") const {
    for (const char* path : paths) {
      std::string text = smi_text(node, {path}).value_or("");
      if (text.empty() || std::isalpha(static_cast<unsigned char>(text.front())) != 0) continue;
      double value = 0;
      const auto [end, error] =
          std::from_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed);
      const std::string_view rest = trim(end);
      // Drivers before 331 call a MiB an MB.
      const bool has_the_unit = rest.empty() || rest == unit || (unit == "MiB" && to_lower(rest) == "mb");
      if (error == std::errc() && (value >= 0 || unit == "C") && std::abs(value) < kLargest && has_the_unit)
        return value;
      const XmlNode wrong = node.first_element_by_path(path);
      refuse(wrong, fmt::format("<{}> is {}, and not a number{}{}", wrong.name(), quote(text),
                                unit.empty() ? "" : " followed by ", unit));
    }
    return std::nullopt;
  }

  [[nodiscard]] records::Count count(XmlNode node, Paths paths, std::string_view unit = "") const {
    const records::Number value = number(node, paths, unit);
    return value ? records::Count(static_cast<std::int64_t>(*value)) : std::nullopt;
  }

  [[nodiscard]] records::Count sum(XmlNode node, Paths paths) const {
    records::Count total;
    for (const char* path : paths) {
      if (const records::Count part = count(node, {path})) total = total.value_or(0) + *part;
    }
    return total;
  }

  [[nodiscard]] records::Gpu gpu(XmlNode node, const Rules& rules) const {
    const XmlNode power = node.child("gpu_power_readings").empty() ? node.child("power_readings")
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
    read_repairs(node, gpu.health);
    read_fabric(node.child("fabric"), gpu.health);
    read_temperature_limits(node.child("temperature"), gpu.health);
    read_clock_limits(node, gpu.health);
    auto& failed = gpu.health.failed_queries.emplace(failed_queries_in(node));
    const std::string address = to_lower(gpu.pci_bus_id.value_or(""));
    if (std::ranges::any_of(corrupted_inforoms_,
                            [&](const std::string& end) { return address.ends_with(end); }))
      failed.push_back({"inforom", name_in(gpu::kCardErrors, gpu::kCorruptedInforom)});
    gpu.capability = rules.capability_of(gpu.name.value_or(""), device_id(node),
                                         smi_text(node, {"product_architecture"}).value_or(""));
    return gpu;
  }

 private:
  static records::Flag flag(XmlNode node, Paths paths) {
    const std::string text = to_lower(smi_text(node, paths).value_or(""));
    if (text == "enabled" || text == "yes" || text == "active" || text == "true") return true;
    return text == "disabled" || text == "no" || text == "false" || text == "not active"
               ? records::Flag(false)
               : std::nullopt;
  }

  static records::Flag any_flag(XmlNode node, Paths paths) {
    records::Flag any;
    for (const char* path : paths) any = std::max(any, flag(node, {path}));
    return any;
  }

  /// "20B210DE": the device, then NVIDIA as its vendor.
  static std::optional<long> device_id(XmlNode node) {
    const std::string text = smi_text(node, {"pci/pci_device_id"}).value_or("");
    const long both = std::strtol(text.c_str(), nullptr, 16);
    return (both & 0xffff) == 0x10de ? std::optional(both >> 16) : std::nullopt;
  }

  [[nodiscard]] std::optional<std::vector<records::MigInstance>> mig_instances(XmlNode node) const {
    // Such as "Insufficient Permissions".
    if (smi_text(node, {"mig_devices"}).value_or("None") != "None") return std::nullopt;
    std::vector<records::MigInstance> instances;
    for (const XmlNode instance : node.child("mig_devices").children("mig_device")) {
      instances.push_back(
          {.memory_mib = number(instance, {"fb_memory_usage/total"}, "MiB"),
           .multiprocessors = count(instance, {"device_attributes/shared/multiprocessor_count"})});
    }
    return instances;
  }

  static std::optional<std::vector<std::string>> throttle_reasons(XmlNode node) {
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
  static records::Count computing_processes(XmlNode node) {
    const XmlNode list =
        node.child("processes").empty() ? node.child("compute_processes") : node.child("processes");
    if (list.empty() || !trim(list.child_value()).empty()) return std::nullopt;
    const auto processes = list.children("process_info");
    return std::count_if(processes.begin(), processes.end(),
                         [](XmlNode process) { return smi_text(process, {"type"}) != "G"; });
  }

  /// The errors in all the parts that `parts` lists, whether or not it has their total too.
  [[nodiscard]] records::Count total_of(XmlNode parts) const {
    records::Count total;
    for (const XmlNode part : parts.children()) {
      if (part.type() != pugi::node_element || std::string_view(part.name()) == "total") continue;
      if (const records::Count errors = count(part, {"."}))
        total = std::min(total.value_or(0) + *errors, static_cast<std::int64_t>(kLargest));
    }
    return std::max(total, count(parts, {"total"}));
  }

  /// Newer drivers split the count for SRAM in two. A report that has both must not count them twice.
  [[nodiscard]] records::Count uncorrected(XmlNode counters) const {
    const records::Count sram =
        std::max(sum(counters, {"sram_uncorrectable_parity", "sram_uncorrectable_secded"}),
                 count(counters, {"sram_uncorrectable"}));
    const records::Count dram = count(counters, {"dram_uncorrectable"});
    const records::Count both = sram ? *sram + dram.value_or(0) : dram;
    return std::max(both, total_of(counters.child("double_bit")));
  }

  /// Under MIG, the card's own count may be missing.
  [[nodiscard]] records::Count uncorrected_since_load(XmlNode node) const {
    records::Count most = uncorrected(node.first_element_by_path("ecc_errors/volatile"));
    for (const XmlNode instance : node.child("mig_devices").children("mig_device"))
      most = std::max(most, count(instance, {"ecc_error_count/volatile_count/sram_uncorrectable"}));
    return most;
  }

  /// Older drivers have two flags in its place.
  static records::Text recovery_action(XmlNode node) {
    const records::Flag reset = flag(node, {"gpu_reset_status/reset_required"});
    records::Text action = smi_state(node, "gpu_recovery_action", gpu::kRecoveryActions);
    if (action && action != gpu::kNoRecoveryAction) return action;
    if (flag(node, {"gpu_reset_status/drain_and_reset_recommended"}) == true) return gpu::kDrainAndReset;
    if (!reset) return action;
    return *reset ? gpu::kReset : gpu::kNoRecoveryAction;
  }

  void read_repairs(XmlNode node, records::Health& health) const {
    const XmlNode errors = node.child("ecc_errors");
    health.banks_without_spare_rows =
        count(node, {"remapped_rows/row_remapper_histogram/row_remapper_histogram_none"}, "bank(s)");
    health.sram_threshold_exceeded = flag(errors, {"aggregate/sram_threshold_exceeded"});
    health.unrepairable_memory = flag(errors, {"unrepairable_memory"});
    health.channel_repair_pending = flag(errors, {"channel_repair_pending"});
    health.tpc_repair_pending = flag(errors, {"tpc_repair_pending"});
    health.recovery_action = recovery_action(node);
    summarize_repairs(health);
  }

  static void read_fabric(XmlNode fabric, records::Health& health) {
    namespace fault = gpu::fabric_fault;
    health.fabric_state = smi_state(fabric, "state", gpu::kFabricStates);
    // Once the state is known, any error is the value, even "Not Supported": it is why the card did not join.
    const std::string_view status = trim(fabric.child_value("status"));
    const bool is_result = health.fabric_state && !status.empty() && status != "N/A" && status != "[N/A]";
    health.fabric_status = is_result ? std::string(status) : smi_state(fabric, "status");
    if (const std::string lower = to_lower(status); lower == "success" || lower == "nvml_success")
      health.fabric_status = gpu::kFabricSuccess;

    const auto note = [&](const char* tag, Paths healthy, const char* name) {
      const records::Text value = smi_state(fabric.child("health"), tag);
      if (!value) return;
      auto& faults = health.fabric_faults ? *health.fabric_faults : health.fabric_faults.emplace();
      if (std::ranges::count(healthy, to_lower(*value)) == 0) faults.emplace_back(name);
    };
    const bool is_limited =
        to_lower(smi_text(fabric, {"health/summary"}).value_or("")).starts_with("limited");
    note("summary", {"healthy"}, is_limited ? fault::kLimitedCapacity : fault::kUnhealthy);
    note("bandwidth", {"full", "not degraded", "false"}, fault::kDegradedBandwidth);
    note("route_recovery_in_progress", {"false", "no"}, fault::kRouteRecovery);
    note("route_unhealthy", {"false", "no"}, fault::kRouteUnhealthy);
    note("access_timeout_recovery", {"false", "no"}, fault::kAccessTimeoutRecovery);
    note("incorrect_configuration", {"none", "false", "no"}, fault::kIncorrectConfiguration);
    note("partition_assigned", {"true", "yes"}, fault::kNoPartition);
  }

  void read_temperature_limits(XmlNode limits, records::Health& health) const {
    health.max_temperature_c = number(limits, {"gpu_temp_max_gpu_threshold"}, "C");
    health.slowdown_temperature_c =
        number(limits, {"gpu_temp_slow_threshold", "gpu_temp_max_threshold"}, "C");
    health.memory_temperature_c = number(limits, {"memory_temp"}, "C");
    health.max_memory_temperature_c = number(limits, {"gpu_temp_max_mem_threshold"}, "C");
    health.thermal_margin_c = number(limits, {"gpu_temp_tlimit"}, "C");
    health.slowdown_margin_c = number(limits, {"gpu_temp_slow_tlimit_threshold"}, "C");
  }

  void read_clock_limits(XmlNode node, records::Health& health) const {
    health.application_clock_mhz = number(node, {"applications_clocks/graphics_clock"}, "MHz");
    health.default_application_clock_mhz =
        number(node, {"default_applications_clocks/graphics_clock"}, "MHz");
    const auto seconds = [&](const char* cause) {
      const std::string path = fmt::format("{0}/{0}_{1}", "clocks_event_reasons_counters", cause);
      const records::Number microseconds = number(node, {path.c_str()}, "us");
      return microseconds ? records::Number(*microseconds / 1e6) : std::nullopt;
    };
    health.thermal_slowdown_s = seconds("sw_therm_slowdown");
    health.hardware_thermal_slowdown_s = seconds("hw_therm_slowdown");
    health.power_brake_s = seconds("hw_power_brake");
  }

  /// "Licensed (Expiry: …)", "Unlicensed (Restricted)"
  static records::Flag licensed(XmlNode node) {
    const std::string status = to_lower(smi_text(node, {"vgpu_software_licensed_product/license_status",
                                                        "grid_licensed_product/license_status"})
                                            .value_or(""));
    if (status.starts_with("licensed")) return true;
    return status.starts_with("unlicensed") ? records::Flag(false) : std::nullopt;
  }

  [[nodiscard]] records::Health health(XmlNode node) const {
    const XmlNode link = node.first_element_by_path("pci/pci_gpu_link_info");
    const XmlNode errors = node.child("ecc_errors");
    return {
        .pcie_generation = count(link, {"pcie_gen/current_link_gen"}),
        .pcie_max_generation = count(link, {"pcie_gen/max_link_gen"}),
        .pcie_card_generation = count(link, {"pcie_gen/max_device_link_gen"}),
        .pcie_width = count(link, {"link_widths/current_link_width"}, "x"),
        .pcie_max_width = count(link, {"link_widths/max_link_width"}, "x"),
        .ecc = flag(node, {"ecc_mode/current_ecc"}),
        .ecc_pending = flag(node, {"ecc_mode/pending_ecc"}),
        .ecc_corrected =
            sum(errors.child("volatile"), {"single_bit/total", "sram_correctable", "dram_correctable"}),
        .ecc_uncorrected = uncorrected_since_load(node),
        .ecc_uncorrected_lifetime = std::max(uncorrected(errors.child("aggregate")),
                                             total_of(errors.child("aggregate_uncorrectable_sram_sources"))),
        .retired_pages = sum(node.child("retired_pages"), {"multiple_single_bit_retirement/retired_count",
                                                           "double_bit_retirement/retired_count"}),
        .remapped_rows = sum(node.child("remapped_rows"), {"remapped_row_corr", "remapped_row_unc"}),
        .repair_pending =
            any_flag(node, {"remapped_rows/remapped_row_pending", "retired_pages/pending_retirement",
                            "retired_pages/pending_blacklist"}),
        .repair_failed = flag(node, {"remapped_rows/remapped_row_failure"}),
        .temperature_c = number(node, {"temperature/gpu_temp"}, "C"),
        .utilization_percent = number(node, {"utilization/gpu_util"}, "%"),
        .sm_clock_mhz = number(node, {"clocks/sm_clock"}, "MHz"),
        .throttle_reasons = throttle_reasons(node),
        .mig = flag(node, {"mig_mode/current_mig"}),
        .mig_pending = flag(node, {"mig_mode/pending_mig"}),
        .other_processes = computing_processes(node),
        .pcie_replays = count(node, {"pci/replay_counter"}),
        .pcie_replay_rollovers = count(node, {"pci/replay_rollover_counter"}),
        .licensed = licensed(node),
        .compute_mode = smi_state(node, "compute_mode", gpu::kComputeModes)};
  }

  std::string_view text_;
  std::string source_;
  std::set<std::string> corrupted_inforoms_ = cards_with_inforom_warning(text_);
};

/// `nvidia-smi -i` also leaves cards out. It is mostly given one, and hardly ever most of them.
records::Finding missing_cards(std::int64_t listed, std::int64_t attached, bool is_cut_short) {
  const std::string message =
      fmt::format("The report describes {} of the machine's {} GPUs.", listed, attached);
  if (listed == 1 || is_cut_short) return {.id = "gpu", .status = records::status::kSkip, .message = message};
  return {
      .id = "gpu",
      .status = 2 * listed > attached ? records::status::kError : records::status::kWarn,
      .message = message,
      .remedy =
          "If it was made with -i, make it without. Otherwise look for Xid messages in `dmesg`, and reboot."};
}

}  // namespace

bool looks_like_smi_report(std::string_view text) {
  // A report that was pasted may come after a prompt or a banner.
  return is_smi_text(text) || text.find('<') != std::string_view::npos || !smi_failures(text).empty();
}

Machine parse_smi_report(std::string_view text, const std::string& source, const Rules& rules) {
  const SmiReader reader(text, source);
  pugi::xml_document document;
  pugi::xml_parse_result parsed;
  if (is_smi_text(text)) {
    if (const auto flat = read_smi_text(text, document))
      reader.refuse(
          *flat,
          "the report has lost its indentation, which tells what each value belongs to. Save it with "
          "`nvidia-smi -q > report.txt`");
    parsed.status = pugi::status_ok;
  } else {
    parsed = document.load_buffer(text.data(), text.size(), pugi::parse_default, pugi::encoding_utf8);
  }
  const XmlNode log = document.child("nvidia_smi_log");
  const std::vector<std::string> failures = smi_failures(text);
  if (!parsed && failures.empty())
    reader.refuse(parsed.offset, fmt::format("it is not whole XML: {}", parsed.description()));
  if (!failures.empty() && (!parsed || log.child("gpu").empty()))
    reader.refuse(0,
                  fmt::format("nvidia-smi failed on that machine, and made no whole report: {} Look for Xid "
                              "messages in its `dmesg`, and reboot it",
                              failures.front() + (failures.front().ends_with('.') ? "" : ".")));
  if (log.empty())
    reader.refuse(0, "it has no <nvidia_smi_log>. Make it with `nvidia-smi -q -x > report.xml`");
  if (const XmlNode second = log.next_sibling("nvidia_smi_log"))
    reader.refuse(second, "a second report starts here. Give one");

  Machine machine{.environment = {.driver = smi_text(log, {"driver_version", "kmd_version"})}};
  if (const records::Text cuda = smi_text(log, {"cuda_umd_version", "cuda_version"});
      !version_parts(cuda.value_or("")).empty())
    machine.software.push_back({"libcuda", cuda});
  for (const XmlNode node : log.children("gpu")) machine.gpus.push_back(reader.gpu(node, rules));
  if (machine.gpus.empty()) reader.refuse(log, "the report describes no GPU");
  machine.environment.gpu = machine.gpus.front().name;
  machine.environment.capability = machine.gpus.front().capability;
  for (const std::string& failure : failures) {
    machine.gaps.push_back({.id = "gpu",
                            .status = records::status::kError,
                            .message = failure,
                            .remedy = "Look for Xid messages in `dmesg`, and reboot."});
  }
  if (const std::int64_t attached = reader.count(log, {"attached_gpus"}).value_or(0);
      attached > std::ssize(machine.gpus))
    machine.gaps.push_back(
        missing_cards(std::ssize(machine.gpus), attached, log.attribute(kCutShort).as_bool()));
  return machine;
}

}  // namespace fullwarp::verify
