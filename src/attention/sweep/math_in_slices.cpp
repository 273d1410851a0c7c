#include "attention/sweep/math_in_slices.hpp"

#include <algorithm>

#include "attention/dispatch.hpp"
#include "attention/slice.hpp"
#include "attention/validate.hpp"
#include "base/interrupt.hpp"
#include "tensor/dtype.hpp"

namespace fullwarp::attn {

TensorView rows_of_head(const TensorView& tensor, std::int64_t batch, std::int64_t head, std::int64_t first,
                        std::int64_t count) {
  const std::int64_t offset =
      batch * tensor.strides[0] + head * tensor.strides[1] + first * tensor.strides[2];
  return {static_cast<std::byte*>(tensor.data) + offset * size_of(tensor.dtype),
          tensor.dtype,
          tensor.device,
          {1, 1, count, tensor.shape[3]},
          tensor.strides};
}

void run_math_in_slices(const CaseOnDevice& placed, const CaseSequence& sequence, std::int64_t head,
                        const TensorView& out, const std::optional<TensorView>& log_sum_exp,
                        Allocator& memory) {
  // 128 MiB of fp32.
  constexpr int kScoresInSlice = 1 << 25;
  const Case& shape = placed.shape;
  const Inputs& in = placed.inputs;
  AttentionOptions options{.scale = shape.scale,
                           .backend = AttentionBackend::math,
                           .log_sum_exp = log_sum_exp,
                           .stream = placed.active.stream(),
                           .allocator = &memory,
                           .threads = placed.active.threads(),
                           .softcap = shape.softcap};
  if (shape.sinks)
    options.sinks.emplace(static_cast<const float*>(in.sinks.view().data) + head, DType::fp32, out.device,
                          Extents{1});

  const auto key_rows = [&](const OwnedTensor& tensor) {
    return rows_of_head(tensor.view(), sequence.batch, head / shape.group(), sequence.first_row,
                        sequence.keys);
  };
  // `make_problem` takes only an output of the inputs' dtype; strides count elements, so they still hold.
  TensorView as_input_dtype = out;
  as_input_dtype.dtype = shape.dtype;
  Problem whole =
      make_problem(rows_of_head(in.q.view(), sequence.batch, head, sequence.first_row, sequence.queries),
                   key_rows(in.k), key_rows(in.v), as_input_dtype, options);
  whole.out_dtype = DType::fp32;
  // From the case, so that the reference does not share the kernels' way of aligning a mask.
  if (sequence.lowest) whole.mask.lowest = static_cast<int>(*sequence.lowest);
  if (sequence.highest) whole.mask.highest = static_cast<int>(*sequence.highest);

  const int rows = std::max(1, kScoresInSlice / whole.keys);
  for (int first = 0; first < whole.queries; first += rows) {
    stop_if_interrupted();
    dispatch(slice_queries(whole, 0, 0, first, std::min(whole.queries, first + rows)), options);
  }
}

}  // namespace fullwarp::attn
