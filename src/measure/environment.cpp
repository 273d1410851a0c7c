#include "measure/environment.hpp"

#include <fmt/chrono.h>
#include <sys/utsname.h>

#include <ctime>

#include "core/device_name.hpp"
#include "core/version.hpp"
#include "cpu/host.hpp"
#include "cpu/isa.hpp"
#include "gpu/device.hpp"
#include "gpu/nvml.hpp"

namespace fullwarp::measure {

records::Environment describe_environment(const Workbench& bench, const std::string& command) {
  const cpu::Host host;
  utsname kernel{};
  ::uname(&kernel);

  records::Environment environment;
  environment.version = kVersion;
  environment.command = command;
  environment.started = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)));
  environment.system =
      fmt::format("{}, kernel {}, {}", host.system_name().value_or("Linux"), kernel.release, kernel.machine);
  environment.cpu = host.model();
  environment.cpu_isa = cpu::name_of(cpu::chosen_isa());
  environment.threads = bench.threads();
  if (const auto memory = host.total_memory()) environment.host_memory_mib = to_mib(*memory);
  environment.device = name_of(bench.device());
  environment.driver = gpu::nvml::driver_version();
  environment.cuda_runtime = gpu::inventory().runtime_version;
  if (gpu::inventory().devices.empty()) environment.no_gpu_reason = gpu::inventory().why_empty;
  if (bench.device().is_cuda()) {
    const gpu::Properties& device = gpu::properties(bench.device().index);
    environment.gpu = device.name;
    environment.capability = device.capability.text();
  }
  return environment;
}

std::vector<records::Gpu> describe_gpus() {
  std::vector<records::Gpu> described;
  for (const gpu::Properties& device : gpu::inventory().devices) {
    const gpu::nvml::Card card(device.pci_bus_id);
    records::Gpu record{.device = name_of(Device::cuda(static_cast<int>(described.size()))),
                        .name = device.name,
                        .uuid = device.uuid,
                        .capability = device.capability.text(),
                        .memory_mib = to_mib(device.memory_bytes),
                        .multiprocessors = device.multiprocessors,
                        .max_sm_clock_mhz = device.clock_mhz,
                        .power_limit_w = card.power_limit_w()};
    if (const auto instances = card.mig_instances()) {
      auto& listed = record.mig_instances.emplace();
      for (const auto& [name, uuid] : *instances) listed.push_back({name, uuid});
    }
    described.push_back(record);
  }
  return described;
}

}  // namespace fullwarp::measure
