#include <algorithm>
#include <limits>

#include "attention/dispatch.hpp"
#include "attention/slice.hpp"
#include "attention/sweep/backend.hpp"
#include "attention/validate.hpp"
#include "base/interrupt.hpp"
#include "measure/allocators.hpp"

namespace fullwarp::attn {
namespace {

class OwnBackend final : public Backend {
 public:
  explicit OwnBackend(AttentionBackend backend) : backend_(backend) {}

  [[nodiscard]] std::string name() const override { return name_of(backend_); }

  [[nodiscard]] std::optional<std::string> kernel(Device device) const override {
    return kernel_name(backend_, device);
  }

  std::size_t extra_peak_bytes(const CaseOnDevice& placed) override {
    measure::CountingAllocator counter(allocator_for(placed.active.device()));
    const OwnedTensor out = make_output(placed, counter);
    call(placed, out, counter);
    placed.active.synchronize();
    return counter.peak_bytes();
  }

  measure::Workload workload(const CaseOnDevice& placed) override {
    const auto memory = std::make_shared<measure::CachingAllocator>(allocator_for(placed.active.device()));
    const auto out =
        std::make_shared<OwnedTensor>(make_output(placed, allocator_for(placed.active.device())));
    const auto once = [this, placed, memory, out] { call(placed, *out, *memory); };
    // Fills the cache, so that no timed or captured call allocates.
    once();
    return measure::capturable(once, placed.active.device(), placed.active.stream());
  }

  OwnedTensor output(const CaseOnDevice& placed) override {
    Allocator& allocator = allocator_for(placed.active.device());
    const OwnedTensor out = make_output(placed, allocator);
    // Reused memory may hold an earlier call's right answer, which would hide a row that was never written.
    fill_tensor(out.view(), std::numeric_limits<float>::quiet_NaN(), placed.active.stream());
    call(placed, out, allocator);
    return to_host(out.view(), DType::fp32, placed.active.stream());
  }

  std::shared_ptr<Backend> reference() override {
    return backend_ == AttentionBackend::math ? nullptr : own_backend(AttentionBackend::math);
  }

  OwnedTensor exact_output(const CaseOnDevice& placed) override {
    // 128 MiB of fp32, which fits where all the scores do not.
    constexpr int kScoresInSlice = 1 << 25;
    const Inputs& in = placed.inputs;
    const OwnedTensor out(DType::fp32, placed.shape.query_shape(), placed.active.device());
    measure::CachingAllocator memory(allocator_for(placed.active.device()));
    const AttentionOptions options = options_for(placed, memory);
    // `make_problem` takes only an output of the inputs' dtype; strides count elements, so they still hold.
    TensorView as_input_dtype = out.view();
    as_input_dtype.dtype = placed.shape.dtype;
    Problem whole = make_problem(in.q.view(), in.k.view(), in.v.view(), as_input_dtype, options);
    whole.out_dtype = DType::fp32;

    const int rows = std::max(1, kScoresInSlice / whole.keys);
    for (int batch_head = 0; batch_head < whole.batch * whole.heads; ++batch_head) {
      for (int first = 0; first < whole.queries; first += rows) {
        stop_if_interrupted();
        const int end = std::min(whole.queries, first + rows);
        dispatch(slice_queries(whole, batch_head / whole.heads, batch_head % whole.heads, first, end),
                 options);
      }
    }
    return to_host(out.view(), DType::fp32, placed.active.stream());
  }

 private:
  static OwnedTensor make_output(const CaseOnDevice& placed, Allocator& allocator) {
    const Extents shape = placed.shape.query_shape();
    return {placed.shape.dtype, shape, strides_for(shape, placed.shape.layout), placed.active.device(),
            allocator};
  }

  [[nodiscard]] AttentionOptions options_for(const CaseOnDevice& placed, Allocator& allocator) const {
    return {.causal = placed.shape.causal,
            .scale = placed.shape.scale,
            .backend = backend_,
            .stream = placed.active.stream(),
            .allocator = &allocator,
            .threads = placed.active.threads()};
  }

  void call(const CaseOnDevice& placed, const OwnedTensor& out, Allocator& allocator) const {
    const Inputs& in = placed.inputs;
    attention(in.q.view(), in.k.view(), in.v.view(), out.view(), options_for(placed, allocator));
  }

  AttentionBackend backend_;
};

}  // namespace

std::shared_ptr<Backend> own_backend(AttentionBackend backend) {
  return std::make_shared<OwnBackend>(backend);
}

}  // namespace fullwarp::attn
