#pragma once

#include "attention/problem.hpp"
#include "fullwarp/attention/attention.hpp"

namespace fullwarp::attn {

/// Row numbers are 32-bit in the kernels, with room for a diagonal and a tile's padding.
inline constexpr std::int64_t kLargestExtent = std::int64_t{1} << 29;

/// Throws `InvalidInput` unless these shapes make an attention problem.
void check_shapes(const Extents& q, const Extents& k, const Extents& v);

void check_scale(float scale);
void check_softcap(float softcap);

/// Throws `InvalidInput` for a call that is wrong on any back end.
[[nodiscard]] Problem make_problem(const ConstTensorView& q, const ConstTensorView& k,
                                   const ConstTensorView& v, const TensorView& out,
                                   const AttentionOptions& options);

[[nodiscard]] BackwardProblem make_backward_problem(const ConstTensorView& q, const ConstTensorView& k,
                                                    const ConstTensorView& v, const ConstTensorView& out,
                                                    const AttentionGradients& gradients,
                                                    const AttentionOptions& options);

/// Throws `InvalidInput` for offsets or lengths that are out of order or out of range. It reads them.
void check_bounds_on_host(const Problem& problem);

/// Throws `Unsupported` for a dtype, head size or layout that `flash` lacks on the problem's kind of device.
void check_flash_takes(const Problem& problem);
void check_flash_takes(const BackwardProblem& problem);

}  // namespace fullwarp::attn
