#include "attention/sweep/inputs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "attention/sweep/output_check.hpp"
#include "attention/validate.hpp"
#include "base/error_context.hpp"
#include "base/text.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/memory.hpp"
#include "tensor/dtype.hpp"
#include "tensor/random.hpp"
#include "tensor/safetensors.hpp"
#include "tensor/shape.hpp"

namespace fullwarp::attn {
namespace {

OwnedTensor place_bounds(const Case& shape, const measure::ActiveDevice& active) {
  if (shape.batching == Batching::dense) return {};
  const bool packed = shape.batching == Batching::packed;
  std::vector<std::int32_t> bounds(packed ? 1 : 0);
  for (const std::int64_t length : shape.lengths)
    bounds.push_back(static_cast<std::int32_t>(length) + (packed ? bounds.back() : 0));
  OwnedTensor placed(DType::int32, {std::ssize(bounds)}, active.device());
  if (!active.device().is_cuda()) {
    std::ranges::copy(bounds, static_cast<std::int32_t*>(placed.view().data));
  } else if constexpr (gpu::kBuiltWithCuda) {
    gpu::copy_async(placed.view().data, bounds.data(), placed.bytes(), active.stream());
    active.synchronize();
  }
  return placed;
}

}  // namespace

Inputs random_inputs(const Case& shape, std::uint64_t seed) {
  Inputs inputs{random_normal(shape.dtype, shape.query_shape(), seed, 0),
                random_normal(shape.dtype, shape.key_shape(), seed, 1),
                random_normal(shape.dtype, shape.value_shape(), seed, 2)};
  draw_other_inputs(inputs, shape, seed);
  return inputs;
}

void draw_other_inputs(Inputs& on_host, const Case& shape, std::uint64_t seed) {
  if (shape.pass == Pass::backward)
    on_host.out_gradient = random_normal(shape.dtype, shape.out_shape(), seed, 3);
  if (!shape.sinks) return;
  on_host.sinks = random_normal(DType::fp32, {shape.heads}, seed, 4);
  // A sink then weighs about as much as all the keys, so that a kernel that ignores it fails the check.
  for (float& sink : on_host.sinks.floats()) sink += std::log(static_cast<float>(shape.keys));
}

Inputs read_inputs(const std::filesystem::path& path, std::optional<DType> dtype) {
  const safetensors::Reader file(path);
  const auto read = [&](const char* name) {
    OwnedTensor tensor = file.read(name);
    if (!dtype || dtype == tensor.view().dtype) return tensor;
    OwnedTensor converted = to_host(tensor.view(), *dtype);
    if (!is_finite(converted) && is_finite(tensor)) {
      throw InvalidInput(fmt::format("{}: {} has values too large for {}. Choose a wider --dtype",
                                     printable(path.native()), name, fullwarp::name_of(*dtype)));
    }
    return converted;
  };
  Inputs inputs{read("q"), read("k"), read("v")};
  const TensorView& q = inputs.q.view();
  const TensorView& k = inputs.k.view();
  const TensorView& v = inputs.v.view();
  with_context(printable(path.native()), [&] {
    check_shapes(q.shape, k.shape, v.shape);
    if (is_empty(q.shape) || is_empty(k.shape))
      throw InvalidInput("q or k is empty, so there is nothing to time");
    if (k.dtype != q.dtype || v.dtype != q.dtype) {
      throw InvalidInput(fmt::format("q, k and v are {}, {} and {}. Choose one with --dtype",
                                     fullwarp::name_of(q.dtype), fullwarp::name_of(k.dtype),
                                     fullwarp::name_of(v.dtype)));
    }
  });
  return inputs;
}

Case case_of(const Inputs& inputs, Case like) {
  const Extents& q = inputs.q.view().shape;
  const Extents& k = inputs.k.view().shape;
  like.batch = q[0];
  like.heads = q[1];
  like.kv_heads = k[1];
  like.queries = q[2];
  like.keys = k[2];
  like.dim = q[3];
  like.value_dim = inputs.v.view().shape[3];
  like.dtype = inputs.q.view().dtype;
  return like;
}

Inputs place_inputs(const Inputs& on_host, const Case& shape, const measure::ActiveDevice& active) {
  const auto place = [&](const OwnedTensor& from) {
    const Extents& sizes = from.view().shape;
    OwnedTensor placed(shape.dtype, sizes, strides_for(sizes, shape.layout), active.device(),
                       allocator_for(active.device()));
    copy_tensor(from.view(), placed.view(), active.stream());
    return placed;
  };
  Inputs placed{place(on_host.q), place(on_host.k), place(on_host.v)};
  if (on_host.out_gradient.bytes() > 0) placed.out_gradient = place(on_host.out_gradient);
  if (on_host.sinks.bytes() > 0) {
    placed.sinks = OwnedTensor(DType::fp32, {shape.heads}, active.device());
    copy_tensor(on_host.sinks.view(), placed.sinks.view(), active.stream());
  }
  placed.bounds = place_bounds(shape, active);
  return placed;
}

}  // namespace fullwarp::attn
