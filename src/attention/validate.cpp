#include "attention/validate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <string_view>

#include "base/device_name.hpp"
#include "tensor/dtype.hpp"
#include "tensor/shape.hpp"

namespace fullwarp::attn {
namespace {

template <class... Arguments>
[[noreturn]] void throw_invalid(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw InvalidInput(fmt::format(format, std::forward<Arguments>(arguments)...));
}

void check_extents(std::string_view name, const Extents& shape) {
  if (shape.size() != 4)
    throw_invalid("{} has the shape {}, but must have four axes: B,H,N,D", name, to_text(shape));
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0 || size > kLargestExtent; })) {
    throw_invalid("{} has the shape {}, but each size must be between 0 and {}", name, to_text(shape),
                  kLargestExtent);
  }
}

void check_memory(std::string_view name, const ConstTensorView& tensor, DType dtype, Device device) {
  if (tensor.dtype != dtype)
    throw_invalid("{} is {}, but must be {}", name, name_of(tensor.dtype), name_of(dtype));
  if (tensor.device != device)
    throw_invalid("{} is on {}, but q is on {}", name, name_of(tensor.device), name_of(device));
  if (tensor.strides.size() != tensor.shape.size()) {
    throw_invalid("{} has {} axes but {} strides", name, tensor.shape.size(), tensor.strides.size());
  }
  if (is_empty(tensor.shape)) return;
  if (tensor.data == nullptr) throw_invalid("{} has no data", name);
  if (reinterpret_cast<std::uintptr_t>(tensor.data) % static_cast<std::uintptr_t>(size_of(dtype)) != 0) {
    throw_invalid("{} is not aligned to its {}-byte elements", name, size_of(dtype));
  }
}

void check_result(std::string_view name, const TensorView& result, const Extents& shape, DType dtype,
                  Device device) {
  if (result.shape != shape)
    throw_invalid("{} has the shape {}, but must have {}", name, to_text(result.shape), to_text(shape));
  check_memory(name, result, dtype, device);
  if (is_empty(shape)) return;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && result.strides[axis] == 0)
      throw_invalid("{} has a stride of 0, so its elements overlap", name);
  }
}

/// Frameworks leave any stride on an axis of size 1; it must not count against the layout.
template <class Void>
Operand<Void> operand_of(const BasicTensorView<Void>& tensor) {
  const auto stride = [&](std::size_t axis, std::int64_t otherwise) {
    return axis < tensor.shape.size() && tensor.shape[axis] > 1 ? tensor.strides[axis] : otherwise;
  };
  return {tensor.data, stride(0, 0), stride(1, 0), stride(2, 0), stride(3, 1)};
}

Mask mask_of(Causal causal, int queries, int keys) {
  if (causal == Causal::none) return Mask::none(keys);
  return {.diagonal = causal == Causal::top_left ? 0 : keys - queries};
}

/// Both kernels move 16 bytes at a time, and TMA takes neither negative nor 40-bit strides.
template <class Void>
void check_gpu_layout(std::string_view name, const Operand<Void>& tensor) {
  const auto lacks = [&](std::string_view what) {
    return Unsupported(
        fmt::format("flash on a GPU needs {}, and {} has not. Copy it into a packed tensor", what, name));
  };
  if (tensor.column_stride != 1) throw lacks("a contiguous last axis");
  if (reinterpret_cast<std::uintptr_t>(tensor.data) % 16 != 0) throw lacks("an address aligned to 16 bytes");
  for (const std::int64_t stride : {tensor.batch_stride, tensor.head_stride, tensor.row_stride}) {
    if (stride < 0 || stride >= std::int64_t{1} << 39) throw lacks("strides from 0 up to 2^39");
    if (stride % 8 != 0) throw lacks("strides that are multiples of 8");
  }
}

}  // namespace

void check_shapes(const Extents& q, const Extents& k, const Extents& v) {
  check_extents("q", q);
  check_extents("k", k);
  check_extents("v", v);
  if (k != v) throw_invalid("k has the shape {} and v has {}, but they must match", to_text(k), to_text(v));
  if (q[0] != k[0]) throw_invalid("q has a batch of {}, but k and v have {}", q[0], k[0]);
  if (q[3] != k[3]) throw_invalid("q has a head size of {}, but k and v have {}", q[3], k[3]);
  if (k[1] == 0 ? q[1] != 0 : q[1] % k[1] != 0) {
    throw_invalid("the {} key/value heads do not divide the {} query heads", k[1], q[1]);
  }
  if (q[0] * q[1] > kLargestExtent)
    throw_invalid("batch times heads is {}; the most is {}", q[0] * q[1], kLargestExtent);
  if (q[3] == 0) throw_invalid("the head size is 0");
}

void check_scale(float scale) {
  // Leaves fp32 some room, for the scale's products with a score and with log2(e).
  if (std::isnan(scale) || std::abs(scale) >= 1e30F)
    throw_invalid("the scale is {}, but must be finite and below 1e30", scale);
}

Problem make_problem(const ConstTensorView& q, const ConstTensorView& k, const ConstTensorView& v,
                     const TensorView& out, const AttentionOptions& options) {
  check_shapes(q.shape, k.shape, v.shape);
  require_compute_type(q.dtype, "q");
  check_memory("q", q, q.dtype, q.device);
  check_memory("k", k, q.dtype, q.device);
  check_memory("v", v, q.dtype, q.device);
  check_result("out", out, q.shape, q.dtype, q.device);
  if (!is_empty(out.shape) &&
      (out.data == q.data || (!is_empty(k.shape) && (out.data == k.data || out.data == v.data)))) {
    throw_invalid("out is one of the inputs, but attention cannot run in place");
  }
  if (options.log_sum_exp) {
    check_result("log_sum_exp", *options.log_sum_exp, {q.shape[0], q.shape[1], q.shape[2]}, DType::fp32,
                 q.device);
  }
  if (options.scale) check_scale(*options.scale);

  const auto size = [](const ConstTensorView& tensor, std::size_t axis) {
    return static_cast<int>(tensor.shape[axis]);
  };
  const auto default_scale = static_cast<float>(1 / std::sqrt(static_cast<double>(size(q, 3))));
  return {.dtype = q.dtype,
          .out_dtype = q.dtype,
          .device = q.device,
          .batch = size(q, 0),
          .heads = size(q, 1),
          .kv_heads = size(k, 1),
          .queries = size(q, 2),
          .keys = size(k, 2),
          .dim = size(q, 3),
          .mask = mask_of(options.causal, size(q, 2), size(k, 2)),
          .transform = ScoreTransform::scaled_by(options.scale.value_or(default_scale)),
          .q = operand_of(q),
          .k = operand_of(k),
          .v = operand_of(v),
          .out = operand_of(out),
          .log_sum_exp = options.log_sum_exp ? operand_of(*options.log_sum_exp) : OutputOperand{}};
}

void check_flash_takes(const Problem& problem) {
  if (problem.dim > kWidestFlashHead) {
    throw Unsupported(fmt::format("flash takes head sizes up to {}, not {}", kWidestFlashHead, problem.dim));
  }
  if (!problem.device.is_cuda()) return;
  if (problem.dtype == DType::fp32) throw Unsupported("flash on a GPU takes fp16 and bf16, not fp32");
  if (problem.dim % 8 != 0) {
    throw Unsupported(
        fmt::format("flash on a GPU takes head sizes that are multiples of 8, not {}", problem.dim));
  }
  if (problem.keys == 0) return;
  check_gpu_layout("q", problem.q);
  check_gpu_layout("k", problem.k);
  check_gpu_layout("v", problem.v);
  check_gpu_layout("out", problem.out);
}

}  // namespace fullwarp::attn
