#include "report/sections/machine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>

#include "base/text.hpp"
#include "device/gpu/records.hpp"
#include "measure/records.hpp"
#include "report/cells.hpp"

namespace fullwarp::report {
namespace {

/// The parts that are known, with commas between.
std::string listed(std::initializer_list<std::string> parts) {
  std::vector<std::string> known(parts);
  std::erase(known, "");
  return join(known, ", ");
}

std::string around(std::string_view before, const records::Text& value, std::string_view after = "") {
  return value && !value->empty() ? fmt::format("{}{}{}", before, *value, after) : "";
}

std::string describe(const records::Gpu& gpu) {
  const std::size_t instances = gpu.mig_instances ? gpu.mig_instances->size() : 0;
  return listed({gpu.name.value_or(""), around("compute capability ", gpu.capability),
                 memory_cell(gpu.memory_mib), around("", count_cell(gpu.multiprocessors), " SMs"),
                 figure_cell(gpu.max_sm_clock_mhz, " MHz"), figure_cell(gpu.power_limit_w, " W"),
                 instances > 0 ? fmt::format("{} MIG instances", instances) : ""});
}

std::string installed(const Run& run) {
  std::vector<std::string> parts;
  for (const records::Software& software : run.all<records::Software>()) {
    if (software.version) parts.push_back(software.name + " " + *software.version);
  }
  return join(parts, ", ");
}

std::string measured_on(const records::Environment& e, const std::vector<records::Gpu>& gpus, Detail detail) {
  const auto measured = std::ranges::find(gpus, e.device, &records::Gpu::device);
  if (detail == Detail::summary && measured != gpus.end())
    return listed({e.device.value_or("") + (gpus.size() > 1 ? fmt::format(" of {}", gpus.size()) : ""),
                   describe(*measured)});
  // A run that names its cards by UUID is about all of them.
  const bool is_of_gpus =
      e.gpu || (!gpus.empty() && gpus.front().uuid && gpus.front().device == gpus.front().uuid);
  return listed({e.device.value_or(is_of_gpus ? "" : "cpu"), e.gpu.value_or("")});
}

}  // namespace

std::string titled_with_host(const std::string& title, const Run& run) {
  const std::vector<records::Environment> environments = run.all<records::Environment>();
  return environments.empty() ? title : title + around(": ", environments.front().host);
}

Section machine_section(const Run& run, Detail detail) {
  Section section{.title = titled_with_host("Machine", run)};
  const auto add = [&](const std::string& name, const std::string& value) {
    if (!value.empty()) section.facts.emplace_back(name, value);
  };
  const auto gpus = run.all<records::Gpu>();
  for (const records::Environment& e : run.all<records::Environment>()) {
    add("Measured on", measured_on(e, gpus, detail));
    for (const records::Gpu& gpu : detail == Detail::summary ? std::span<const records::Gpu>() : gpus)
      add(gpu.device.value_or(fmt::format("GPU {}", &gpu - gpus.data())), describe(gpu));
    add("CPU", listed({e.cpu.value_or(""),
                       around("", count_cell(e.threads), e.threads == 1 ? " thread" : " threads"),
                       e.cpu_isa.value_or(""), memory_cell(e.host_memory_mib)}));
    add("Software", listed({around("fullwarp ", e.version), around("driver ", e.driver),
                            around("CUDA ", e.cuda_runtime), around("PyTorch ", e.torch)}));
    if (detail != Detail::summary) add("Installed", installed(run));
    if (detail != Detail::everything) continue;
    add("System", e.system.value_or(""));
    add("Command", e.command.value_or(""));
    add("Started", e.started.value_or(""));
  }
  return section;
}

}  // namespace fullwarp::report
