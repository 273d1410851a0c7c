#include "support/feature_case.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "tensor/dtype.hpp"
#include "tensor/random.hpp"
#include "tensor/shape.hpp"

namespace fullwarp::attn {
namespace {

/// Uses only the generator's own output, which is the same in every standard library.
class CaseGenerator {
 public:
  CaseGenerator(std::uint32_t seed, Device device, AttentionBackend backend)
      : random_(seed), is_gpu_(device.is_cuda()), may_pack_(backend != AttentionBackend::math) {
    shape_.seed = seed;
  }

  FeatureCase draw() {
    shape_.dtype = !is_gpu_ && one_in(3) ? DType::fp32 : one_of({DType::fp16, DType::bf16});
    shape_.storage = static_cast<Storage>(between(0, is_gpu_ ? 3 : 4));
    draw_head_sizes();
    const int kind = between(0, may_pack_ ? 2 : 1);
    constexpr std::int64_t kMostWork = 40'000'000;
    do {
      shape_.kv_heads = between(1, 2);
      shape_.heads = shape_.kv_heads * one_of({1, 1, 2, 3, 4});
      if (kind == 2) {
        draw_offsets();
      } else {
        draw_batch(kind == 1);
      }
    } while (work() > kMostWork);
    draw_mask();
    draw_transform();
    shape_.has_d_log_sum_exp = one_in(3);
    return shape_;
  }

 private:
  int between(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  int length() {
    if (one_in(5)) return one_of({1, 1, 2, 3, 7});
    if (one_in(3)) return between(8, 600);
    const int tile = one_of({16, 64, 96, 128, 192, 256});
    return tile + between(-1, 1);
  }

  int head_size() {
    if (one_in(3)) return is_gpu_ ? 8 * between(1, 32) : between(1, 256);
    return one_of({64, 64, 128, 128, 256, 40, 136});
  }

  void draw_head_sizes() {
    shape_.dim = head_size();
    shape_.value_dim = one_in(5) ? head_size() : shape_.dim;
    if (one_in(7)) {
      shape_.dim = 192;
      shape_.value_dim = 128;
    }
  }

  void draw_batch(bool is_padded) {
    shape_.batch = between(1, 3);
    shape_.queries = length();
    shape_.keys = one_in(3) ? shape_.queries : length();
    if (!is_padded) return;
    const auto up_to = [&](int most) { return one_in(4) ? one_of({0, 1, most}) : between(0, most); };
    const int given = between(1, 7);
    shape_.query_lengths.assign((given & 1) != 0 ? shape_.batch : 0, 0);
    shape_.key_lengths.assign((given & 2) != 0 ? shape_.batch : 0, 0);
    shape_.key_starts.assign((given & 4) != 0 ? shape_.batch : 0, 0);
    for (int& count : shape_.query_lengths) count = up_to(shape_.queries);
    for (int& end : shape_.key_lengths) end = up_to(shape_.keys);
    for (std::size_t i = 0; i < shape_.key_starts.size(); ++i) {
      const int end = shape_.key_lengths.empty() ? shape_.keys : shape_.key_lengths[i];
      shape_.key_starts[i] = std::min(end, up_to(end));
    }
  }

  void draw_offsets() {
    const auto padding = [&] { return one_in(3) ? between(1, 70) : 0; };
    const auto rows = [&] { return one_in(8) ? 0 : length(); };
    const bool is_square = one_in(2);
    shape_.query_offsets = {padding()};
    shape_.key_offsets = {padding()};
    for (int count = between(1, 6); count > 0; --count) {
      const int queries = rows();
      shape_.query_offsets.push_back(shape_.query_offsets.back() + queries);
      shape_.key_offsets.push_back(shape_.key_offsets.back() + (is_square ? queries : rows()));
    }
    shape_.queries = shape_.query_offsets.back() + padding();
    shape_.keys = shape_.key_offsets.back() + padding();
  }

  void draw_mask() {
    shape_.causal = static_cast<Causal>(between(0, 2));
    if (one_in(2)) return;
    const auto side = [&] { return one_in(5) ? 0 : length(); };
    if (!one_in(5)) shape_.window.left = side();
    if (!one_in(3)) shape_.window.right = side();
    // Without a causal mask, such a window is refused.
    const bool has_lengths = !shape_.query_lengths.empty() || !shape_.key_lengths.empty();
    if (has_lengths && shape_.queries != shape_.keys && shape_.causal == Causal::none)
      shape_.causal = Causal::bottom_right;
  }

  void draw_transform() {
    if (one_in(3)) shape_.scale = one_of({0.0F, -0.2F, -0.05F, 0.02F, 0.3F, 1.0F});
    if (one_in(3)) shape_.softcap = one_of({0.5F, 2.0F, 5.0F, 30.0F, 50.0F});
    shape_.sinks.assign(one_in(3) ? shape_.heads : 0, 0);
    for (float& sink : shape_.sinks)
      sink = one_in(4) ? one_of({-INFINITY, -1e30F, 1e4F, 1e30F}) : static_cast<float>(between(-8, 28)) / 4;
  }

  [[nodiscard]] std::int64_t work() const {
    std::int64_t scores = 0;
    for (const SequenceRows& rows : sequences_of(shape_))
      scores += std::int64_t{rows.query_end - rows.first_query} * (rows.key_end - rows.first_key);
    return scores * shape_.heads * (shape_.dim + shape_.value_dim);
  }

  std::mt19937 random_;
  bool is_gpu_;
  bool may_pack_;
  FeatureCase shape_;
};

/// Normal values in the rows from `first` up to `end` of each sequence, and NaN in the others.
std::vector<float> values_in_sequences(const FeatureCase& shape, DType dtype, const Extents& extents,
                                       int tensor, int SequenceRows::* first, int SequenceRows::* end) {
  std::vector<float> values(element_count(extents), NAN);
  if (values.empty()) return values;
  const OwnedTensor normal = to_host(random_normal(dtype, extents, shape.seed, tensor).view(), DType::fp32);
  for (const SequenceRows& rows : sequences_of(shape)) {
    for (std::int64_t head = 0; head < extents[1]; ++head) {
      const std::int64_t at = ((rows.batch * extents[1] + head) * extents[2] + rows.*first) * extents[3];
      std::copy_n(normal.floats().data() + at, (rows.*end - rows.*first) * extents[3], values.data() + at);
    }
  }
  return values;
}

}  // namespace

std::string describe(const FeatureCase& shape) {
  constexpr std::array kCausal{"none", "top_left", "bottom_right"};
  constexpr std::array kStorage{"bhnd", "bnhd", "gapped", "mixed", "reversed"};
  const auto optional = [](const auto& value) { return value ? fmt::to_string(*value) : "{}"; };
  const auto list = [](const auto& values) { return fmt::format("{{{}}}", fmt::join(values, ", ")); };
  return fmt::format(
      "{{.dtype = DType::{}, .batch = {}, .heads = {}, .kv_heads = {}, .queries = {}, .keys = {}, .dim = {}, "
      ".value_dim = {}, .causal = Causal::{}, .scale = {}, .window = {{{}, {}}}, .softcap = {}, .sinks = {}, "
      ".query_lengths = {}, .key_starts = {}, .key_lengths = {}, .query_offsets = {}, .key_offsets = {}, "
      ".has_d_log_sum_exp = {}, .storage = Storage::{}, .seed = {}}}",
      fullwarp::name_of(shape.dtype), shape.batch, shape.heads, shape.kv_heads, shape.queries, shape.keys,
      shape.dim, shape.value_dim, kCausal.at(static_cast<std::size_t>(shape.causal)), optional(shape.scale),
      optional(shape.window.left), optional(shape.window.right), shape.softcap, list(shape.sinks),
      list(shape.query_lengths), list(shape.key_starts), list(shape.key_lengths), list(shape.query_offsets),
      list(shape.key_offsets), shape.has_d_log_sum_exp, kStorage.at(static_cast<std::size_t>(shape.storage)),
      shape.seed);
}

std::vector<SequenceRows> sequences_of(const FeatureCase& shape) {
  std::vector<SequenceRows> sequences;
  for (std::size_t i = 1; i < shape.query_offsets.size(); ++i) {
    sequences.push_back({0, shape.query_offsets[i - 1], shape.query_offsets[i], shape.key_offsets[i - 1],
                         shape.key_offsets[i]});
  }
  for (int batch = 0; batch < shape.batch && !shape.is_packed(); ++batch) {
    const auto given = [&](const std::vector<int>& values, int otherwise) {
      return values.empty() ? otherwise : values[batch];
    };
    sequences.push_back({batch, 0, given(shape.query_lengths, shape.queries), given(shape.key_starts, 0),
                         given(shape.key_lengths, shape.keys)});
  }
  return sequences;
}

FeatureInputs make_inputs(const FeatureCase& shape) {
  const auto for_queries = [&](int tensor, DType dtype, int columns) {
    return values_in_sequences(shape, dtype, shape.query_shape(columns), tensor, &SequenceRows::first_query,
                               &SequenceRows::query_end);
  };
  const auto for_keys = [&](int tensor, int columns) {
    return values_in_sequences(shape, shape.dtype, shape.key_shape(columns), tensor, &SequenceRows::first_key,
                               &SequenceRows::key_end);
  };
  return {for_queries(0, shape.dtype, shape.dim), for_keys(1, shape.dim), for_keys(2, shape.value_dim),
          for_queries(3, shape.dtype, shape.value_dim),
          for_queries(4, DType::fp32, shape.has_d_log_sum_exp ? 1 : 0)};
}

FeatureCase random_case(std::uint32_t seed, Device device, AttentionBackend backend) {
  return CaseGenerator(seed, device, backend).draw();
}

}  // namespace fullwarp::attn
