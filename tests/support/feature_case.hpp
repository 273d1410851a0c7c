#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fullwarp/attention/attention.hpp"

namespace fullwarp::attn {

/// How a case's tensors lie in memory.
enum class Storage : std::uint8_t {
  bhnd,
  bnhd,
  gapped,    ///< with unused columns after each row, and unused rows after each head
  mixed,     ///< the three above in turn, so that a tensor and its gradient differ
  reversed,  ///< column-major with negative strides, which flash on a GPU refuses
};

/// One attention call with any of the features. An empty vector is an option that is not given.
struct FeatureCase {
  DType dtype = DType::fp16;
  int batch = 1;
  int heads = 2;
  int kv_heads = 1;
  int queries = 0;
  int keys = 0;
  int dim = 64;
  int value_dim = dim;
  Causal causal = Causal::none;
  std::optional<float> scale{};
  AttentionWindow window{};
  float softcap = 0;
  std::vector<float> sinks{};
  std::vector<int> query_lengths{}, key_starts{}, key_lengths{};
  std::vector<int> query_offsets{}, key_offsets{};
  /// Whether the loss also depends on the log-sum-exp.
  bool has_d_log_sum_exp = false;
  Storage storage = Storage::bhnd;
  /// Of the inputs.
  std::uint64_t seed = 0;

  [[nodiscard]] bool is_packed() const { return !query_offsets.empty(); }
  [[nodiscard]] Extents query_shape(int columns) const { return {batch, heads, queries, columns}; }
  [[nodiscard]] Extents key_shape(int columns) const { return {batch, kv_heads, keys, columns}; }
};

/// Every field, as C++ that makes the same case.
[[nodiscard]] std::string describe(const FeatureCase& shape);

/// A sequence's rows in the tensors.
struct SequenceRows {
  int batch, first_query, query_end, first_key, key_end;
};

/// For a case whose offsets and lengths are valid.
[[nodiscard]] std::vector<SequenceRows> sequences_of(const FeatureCase& shape);

/// Row-major, and already rounded to the case's dtype.
struct FeatureInputs {
  std::vector<float> q, k, v;
  std::vector<float> d_out{};
  /// Empty unless the case has it.
  std::vector<float> d_log_sum_exp{};
};

/// Normal values in every sequence, and NaN in all padding.
[[nodiscard]] FeatureInputs make_inputs(const FeatureCase& shape);

/// Draws all the features together, within what this back end takes on this device. A case takes at most
/// 0.3 GFLOP forward and backward, and most take a tenth of that.
[[nodiscard]] FeatureCase random_case(std::uint32_t seed, Device device, AttentionBackend backend);

}  // namespace fullwarp::attn
