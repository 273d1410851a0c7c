#pragma once

#include <string>
#include <string_view>

#include "measure/timing.hpp"

namespace fullwarp::records {

struct Shape {
  Count queries, keys, batch, heads, kv_heads, dim;
  Text dtype, causal, layout;
  Number scale;

  friend bool operator==(const Shape&, const Shape&) = default;

  static void fields(auto& self, auto field) {
    field("N", self.queries);
    field("Nk", self.keys);
    field("B", self.batch);
    field("H", self.heads);
    field("Hkv", self.kv_heads);
    field("D", self.dim);
    field("dtype", self.dtype);
    field("causal", self.causal);
    field("layout", self.layout);
    field("scale", self.scale);
  }
};

struct Measurement {
  static constexpr std::string_view kKind = "measurement";

  Shape shape;
  std::string backend;
  Text kernel;
  std::string status;
  Text reason;
  Number tflops, baseline_mib, peak_allocated_mib, extra_peak_mib;
  Timing timing;

  [[nodiscard]] bool is_result() const { return status == status::kOk; }

  static void fields(auto& self, auto field) {
    Shape::fields(self.shape, field);
    field("backend", self.backend);
    field("kernel", self.kernel);
    field("status", self.status);
    field("reason", self.reason);
    field("tflops", self.tflops);
    field("baseline_MiB", self.baseline_mib);
    field("peak_allocated_MiB", self.peak_allocated_mib);
    field("extra_peak_MiB", self.extra_peak_mib);
    Timing::fields(self.timing, field);
  }
};

struct OutputCheck {
  static constexpr std::string_view kKind = "output_check";

  Shape shape;
  std::string backend;
  Text reference;
  std::string status;
  Text reason;
  std::optional<bool> finite;
  Number max_abs_diff, mean_abs_diff, tolerance;

  static void fields(auto& self, auto field) {
    Shape::fields(self.shape, field);
    field("backend", self.backend);
    field("reference", self.reference);
    field("status", self.status);
    field("reason", self.reason);
    field("finite", self.finite);
    field("max_abs_diff", self.max_abs_diff);
    field("mean_abs_diff", self.mean_abs_diff);
    field("tolerance", self.tolerance);
  }
};

/// A whole case that could not start.
struct Case {
  static constexpr std::string_view kKind = "case";

  Shape shape;
  std::string status;
  Text reason;

  static void fields(auto& self, auto field) {
    Shape::fields(self.shape, field);
    field("status", self.status);
    field("reason", self.reason);
  }
};

}  // namespace fullwarp::records
