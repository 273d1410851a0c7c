#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/record_fields.hpp"

namespace fullwarp::records {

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
  static constexpr std::string_view kKind = kEnvironmentKind;

  std::int64_t schema = kSchema;
  Text version, command, started, host, system, cpu, cpu_isa;
  Count threads;
  Number host_memory_mib;
  Text device, gpu, capability, driver, cuda_runtime, no_gpu_reason, torch;
  AttentionSettings attention;

  static void fields(auto& self, auto field) {
    field("schema", self.schema);
    field("fullwarp", self.version);
    field("command", self.command);
    field("started", self.started);
    field("host", self.host);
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

struct Software {
  static constexpr std::string_view kKind = "software";

  std::string name;
  /// Null for what was looked for and not found.
  Text version;
  std::vector<std::string> architectures;
  Text cuda, path;
  Flag trial_compiles;
  Text trial_error;

  static void fields(auto& self, auto field) {
    field("name", self.name);
    field("version", self.version);
    field("architectures", self.architectures);
    field("cuda", self.cuda);
    field("path", self.path);
    field("trial_compiles", self.trial_compiles);
    field("trial_error", self.trial_error);
  }
};

/// One of ours beside its baseline.
struct Benchmark {
  static constexpr std::string_view kKind = "benchmark";

  std::string name;
  Number median_ms;
  Text peer;
  Number peer_median_ms;
  Text backend;
  /// Set where the times are of this many operations together.
  Count operations;
  Number operation_ms, min_ms, max_ms;
  /// How many times `min_ms` and `max_ms` are the ends of.
  Count rounds;

  [[nodiscard]] static bool is_result() { return true; }

  static void fields(auto& self, auto field) {
    field("name", self.name);
    field("median_ms", self.median_ms);
    field("peer", self.peer);
    field("peer_median_ms", self.peer_median_ms);
    field("backend", self.backend);
    field("operations", self.operations);
    field("operation_ms", self.operation_ms);
    field("min_ms", self.min_ms);
    field("max_ms", self.max_ms);
    field("rounds", self.rounds);
  }
};

}  // namespace fullwarp::records
