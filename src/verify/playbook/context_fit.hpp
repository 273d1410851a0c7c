#pragma once

#include <cstdint>

#include "verify/playbook/gguf.hpp"

namespace fullwarp::verify {

/// How much of a model's context fits beside its weights, with keys and values in fp16.
struct ContextFit {
  std::uint64_t default_tokens = 0;
  /// The cache at the default context.
  double cache_bytes = 0;
  /// At most the default.
  std::uint64_t fitting_tokens = 0;
  /// Some layers may need less than was counted, and the header does not say which.
  bool is_upper_bound = false;
};

/// Throws `InvalidInput` if the header lacks what it takes.
[[nodiscard]] ContextFit fit_context(const GgufHeader& header, double usable_bytes);

}  // namespace fullwarp::verify
