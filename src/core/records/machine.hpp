#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Field names are a promise to users' scripts and stored files: add fields, as optionals, and change none.
// docs/formats.md says what each means.
namespace fullwarp::records {

using Count = std::optional<std::int64_t>;
using Number = std::optional<double>;
using Text = std::optional<std::string>;

inline constexpr std::int64_t kSchema = 1;

/// What an attention run adds to its environment. A value that differs between cases is null.
struct AttentionSettings {
  Count batch, heads, dim;
  Text dtype, causal;
  Number dropout;
  Text mode;
  Count warmup, repeats, intervals, seed;
  Text input;

  static void fields(auto& self, auto field) {
    field("B", self.batch);
    field("H", self.heads);
    field("D", self.dim);
    field("dtype", self.dtype);
    field("causal", self.causal);
    field("dropout", self.dropout);
    field("mode", self.mode);
    field("warmup", self.warmup);
    field("repeats_per_interval", self.repeats);
    field("intervals", self.intervals);
    field("seed", self.seed);
    field("input", self.input);
  }
};

struct Environment {
  static constexpr std::string_view kKind = "environment";

  std::int64_t schema = kSchema;
  Text version, command, started, system, cpu, cpu_isa;
  Count threads;
  Number host_memory_mib;
  Text device, gpu, capability, driver, cuda_runtime, no_gpu_reason, torch;
  AttentionSettings attention;

  static void fields(auto& self, auto field) {
    field("schema", self.schema);
    field("fullwarp", self.version);
    field("command", self.command);
    field("started", self.started);
    field("system", self.system);
    field("cpu", self.cpu);
    field("cpu_isa", self.cpu_isa);
    field("threads", self.threads);
    field("host_memory_MiB", self.host_memory_mib);
    field("device", self.device);
    field("gpu", self.gpu);
    field("capability", self.capability);
    field("driver", self.driver);
    field("cuda_runtime", self.cuda_runtime);
    field("no_gpu_reason", self.no_gpu_reason);
    field("torch", self.torch);
    AttentionSettings::fields(self.attention, field);
  }
};

struct MigInstance {
  Text name, uuid;

  static void fields(auto& self, auto field) {
    field("name", self.name);
    field("uuid", self.uuid);
  }
};

struct Gpu {
  static constexpr std::string_view kKind = "gpu";

  Text device, name, uuid, capability;
  Number memory_mib;
  Count multiprocessors;
  Number max_sm_clock_mhz, power_limit_w;
  std::optional<std::vector<MigInstance>> mig_instances;

  static void fields(auto& self, auto field) {
    field("device", self.device);
    field("name", self.name);
    field("uuid", self.uuid);
    field("capability", self.capability);
    field("memory_MiB", self.memory_mib);
    field("multiprocessors", self.multiprocessors);
    field("max_sm_clock_MHz", self.max_sm_clock_mhz);
    field("power_limit_W", self.power_limit_w);
    field("mig_instances", self.mig_instances);
  }
};

}  // namespace fullwarp::records
