#pragma once

#include <optional>
#include <span>

#include "attention/results/records.hpp"
#include "attention/sweep/inputs.hpp"

namespace fullwarp::attn {

/// The furthest that rounding alone can take a right output from the reference. Empty if an input is
/// not finite. `on_host` must be packed.
[[nodiscard]] std::optional<double> rounding_bound(const Case& shape, const Inputs& on_host);

/// `tensor` must be packed, on the host.
[[nodiscard]] bool is_finite(const OwnedTensor& tensor);

/// Fills in all but the shape and the names.
[[nodiscard]] records::OutputCheck check_output(std::span<const float> output,
                                                std::span<const float> reference,
                                                std::optional<double> bound);

}  // namespace fullwarp::attn
