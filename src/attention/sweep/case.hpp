#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attention/results/records.hpp"
#include "fullwarp/attention/attention.hpp"

namespace fullwarp::attn {

/// The order of the axes in memory.
enum class Layout : std::uint8_t { bhnd, bnhd };

/// One shape to measure. The defaults are the command's.
struct Case {
  std::int64_t batch = 1;
  std::int64_t heads = 8;
  std::int64_t kv_heads = 8;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t dim = 64;
  DType dtype = DType::fp16;
  Causal causal = Causal::top_left;
  Layout layout = Layout::bhnd;
  std::optional<float> scale{};

  [[nodiscard]] Extents query_shape() const { return {batch, heads, queries, dim}; }
  [[nodiscard]] Extents key_shape() const { return {batch, kv_heads, keys, dim}; }
  [[nodiscard]] double effective_scale() const;
};

[[nodiscard]] Extents strides_for(const Extents& shape, Layout layout);

/// The mask that a model has at these lengths. Fewer queries than keys are the newest tokens after a cache,
/// and more can only be cross-attention.
[[nodiscard]] Causal default_mask(std::int64_t queries, std::int64_t keys);

/// 4·B·H·D for each score that the mask leaves. A square causal case counts as exactly half of an unmasked
/// one, as published figures have it.
[[nodiscard]] double count_flops(const Case& shape);

[[nodiscard]] records::Shape to_record(const Case& shape);

/// "B=1 H=8 N=512 D=64 fp16 causal top-left"
[[nodiscard]] std::string describe(const Case& shape);

/// The cases of "small", "grid" or "decode". Their dtype, layout and scale are those of `like`.
[[nodiscard]] std::vector<Case> suite_cases(std::string_view name, const Case& like = {});

[[nodiscard]] std::string name_of(Causal causal);
[[nodiscard]] Causal parse_causal(std::string_view text);
[[nodiscard]] Layout parse_layout(std::string_view text);

}  // namespace fullwarp::attn
