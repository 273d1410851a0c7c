#pragma once

#include "attention/problem.hpp"
#include "fullwarp/attention/attention.hpp"

namespace fullwarp::attn {

/// Row numbers are 32-bit in the kernels, with room for a diagonal and a tile's padding.
inline constexpr std::int64_t kLargestExtent = std::int64_t{1} << 29;

/// Throws `InvalidInput` unless these shapes make an attention problem.
void check_shapes(const Extents& q, const Extents& k, const Extents& v);

void check_scale(float scale);

/// Throws `InvalidInput` for a call that is wrong on any back end.
[[nodiscard]] Problem make_problem(const ConstTensorView& q, const ConstTensorView& k,
                                   const ConstTensorView& v, const TensorView& out,
                                   const AttentionOptions& options);

/// Throws `Unsupported` for a dtype, head size or layout that `flash` lacks on the problem's kind of device.
void check_flash_takes(const Problem& problem);

}  // namespace fullwarp::attn
