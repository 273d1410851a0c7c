#include "fullwarp/attention/attention.hpp"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "attention/sweep/backend.hpp"
#include "bindings/arrays.hpp"
#include "bindings/gil.hpp"
#include "device/cpu/memory.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/stream.hpp"
#include "tensor/shape.hpp"

namespace fullwarp::python {
namespace {

/// Scratch from the caller's framework, so that its statistics and its graphs cover it.
class FrameworkAllocator final : public Allocator {
 public:
  /// `allocate(bytes)` gives the owner of a block, and its address.
  explicit FrameworkAllocator(nb::handle allocate) : allocate_(allocate) {}

  void* allocate(std::size_t bytes, Stream /*stream*/) override {
    const WithGil gil;
    const nb::object& block = blocks_.emplace_back(allocate_(bytes));
    return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(block[1]));  // NOLINT(performance-no-int-to-ptr)
  }

  /// All go back together, once the call has the GIL again.
  void deallocate(void* /*block*/, std::size_t /*bytes*/, Stream /*stream*/) noexcept override {}

 private:
  nb::handle allocate_;
  std::vector<nb::object> blocks_;
};

/// Host scratch, counted for `fullwarp.time`. Calls on several threads share it.
class HostScratchAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, Stream stream) override {
    void* block = cpu::host_allocator().allocate(bytes, stream);
    const std::size_t held = held_ += bytes;
    for (std::size_t peak = peak_; peak < held && !peak_.compare_exchange_weak(peak, held);) continue;
    return block;
  }

  void deallocate(void* block, std::size_t bytes, Stream stream) noexcept override {
    held_ -= bytes;
    cpu::host_allocator().deallocate(block, bytes, stream);
  }

  /// The most that was held since the last call.
  std::size_t take_peak() { return peak_.exchange(0); }

 private:
  std::atomic<std::size_t> held_ = 0, peak_ = 0;
};

HostScratchAllocator& host_scratch() {
  static HostScratchAllocator allocator;
  return allocator;
}

/// PyTorch takes any number of leading axes. Missing ones get size 1, and extra ones merge into the batch.
template <class View>
View with_rank(View view, std::size_t rank, std::string_view name) {
  const std::size_t given = view.shape.size();
  if (given == rank) return view;
  if (given + 2 < rank)
    throw InvalidInput(
        fmt::format("{} has the shape {}, but needs two axes or more", name, to_text(view.shape)));

  std::vector<std::int64_t> shape(view.shape.begin(), view.shape.end());
  std::vector<std::int64_t> strides(view.strides.begin(), view.strides.end());
  shape.insert(shape.begin(), rank - std::min(rank, given), 1);
  strides.insert(strides.begin(), rank - std::min(rank, given), 0);
  for (; shape.size() > rank; shape.erase(shape.begin()), strides.erase(strides.begin())) {
    if (shape[1] == 1) strides[1] = strides[0];
    if (shape[0] > 1 && !is_empty(view.shape) && strides[0] != shape[1] * strides[1]) {
      throw Unsupported(
          fmt::format("the batch axes of {} cannot be merged without a copy. Make it contiguous", name));
    }
    shape[1] *= shape[0];
  }
  view.shape = Extents(shape);
  view.strides = Extents(strides);
  return view;
}

/// As in PyTorch, keys and values without a batch of their own serve every query's.
ConstTensorView key_view(const Array& array, const ConstTensorView& query, std::string_view name) {
  const ConstTensorView given = view_of(array, name);
  ConstTensorView view = with_rank(given, 4, name);
  const ConstTensorView q = with_rank(query, 4, "query");
  const auto batch_axes = [](const Extents& shape) {
    return std::span(shape.begin(), shape.size() - std::min<std::size_t>(shape.size(), 3));
  };
  const bool shared = view.shape[0] == 1;
  if (given.shape.size() > query.shape.size() ||
      !(shared || std::ranges::equal(batch_axes(given.shape), batch_axes(query.shape)))) {
    throw InvalidInput(fmt::format("query has the shape {} and {} has {}, but their batch axes must match",
                                   to_text(query.shape), name, to_text(given.shape)));
  }
  if (shared) {
    view.shape[0] = q.shape[0];
    view.strides[0] = 0;
  }
  return view;
}

void attend(const Array& query, const Array& key, const Array& value, const WritableArray& out,
            const std::optional<WritableArray>& log_sum_exp, std::string_view causal,
            std::optional<float> scale, bool enable_gqa, std::string_view backend, std::uintptr_t stream,
            int threads, nb::handle allocate) {
  const ConstTensorView given_query = view_of(query, "query");
  const ConstTensorView q = with_rank(given_query, 4, "query");
  const ConstTensorView k = key_view(key, given_query, "key");
  const ConstTensorView v = key_view(value, given_query, "value");
  const TensorView o = with_rank(view_of(out, "out"), 4, "out");
  if (!enable_gqa && k.shape[1] != q.shape[1] && k.shape[1] != 1) {
    throw InvalidInput(
        fmt::format("query has {} heads and key has {}. For grouped queries, pass enable_gqa=True",
                    q.shape[1], k.shape[1]));
  }
  if (k.shape[3] != v.shape[3]) {
    throw Unsupported(fmt::format("key has a head size of {} and value of {}; fullwarp needs them equal",
                                  k.shape[3], v.shape[3]));
  }

  FrameworkAllocator framework(allocate);
  AttentionOptions options{.causal = attn::parse_causal(causal),
                           .scale = scale,
                           .backend = attn::parse_own_backend(backend),
                           .stream = stream_from(stream),
                           .threads = threads};
  if (log_sum_exp) options.log_sum_exp = with_rank(view_of(*log_sum_exp, "log_sum_exp"), 3, "log_sum_exp");
  if (!q.device.is_cuda()) options.allocator = &host_scratch();
  if (q.device.is_cuda() && !allocate.is_none()) options.allocator = &framework;

  const WithoutGil no_gil;
  attention(q, k, v, o, options);
}

void synchronize([[maybe_unused]] int device, [[maybe_unused]] std::uintptr_t stream) {
  if constexpr (gpu::kBuiltWithCuda) {
    const gpu::DeviceScope scope(device);
    gpu::synchronize(stream_from(stream));
  }
}

}  // namespace

void bind_attention(nb::module_& module) {
  // No conversion: nanobind would otherwise copy an array that does not fit.
  module.def("attention", &attend, nb::arg("query").noconvert(), nb::arg("key").noconvert(),
             nb::arg("value").noconvert(), nb::arg("out").noconvert(),
             nb::arg("log_sum_exp").noconvert().none(), nb::arg("causal"), nb::arg("scale").none(),
             nb::arg("enable_gqa"), nb::arg("backend"), nb::arg("stream"), nb::arg("threads"),
             nb::arg("allocate").none());
  module.def("take_scratch_peak", [] { return host_scratch().take_peak(); });
  module.def("synchronize", &synchronize, nb::arg("device"), nb::arg("stream"), nb::call_guard<WithoutGil>());
}

}  // namespace fullwarp::python
