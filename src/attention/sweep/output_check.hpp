#pragma once

#include <optional>
#include <span>

#include "attention/results/records.hpp"
#include "attention/sweep/inputs.hpp"

namespace fullwarp::attn {

inline constexpr const char* kNoBound = "the inputs hold NaN or infinity, so rounding has no bound";

/// For a plain case: the furthest that rounding alone can take a right output from the reference. Empty if an
/// input is not finite. `on_host` must be packed.
[[nodiscard]] std::optional<double> rounding_bound(const Case& shape, const Inputs& on_host);

/// `tensor` must be packed, on the host.
[[nodiscard]] bool is_finite(const OwnedTensor& tensor);

/// The largest Euclidean length along the last axis. Empty unless `is_finite`.
[[nodiscard]] std::optional<double> largest_row_norm(const OwnedTensor& tensor);

/// Fills in all but the shape and the names.
[[nodiscard]] records::OutputCheck check_output(std::span<const float> output,
                                                std::span<const float> reference,
                                                std::optional<double> bound);

}  // namespace fullwarp::attn
