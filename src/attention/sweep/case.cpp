#include "attention/sweep/case.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/names.hpp"
#include "tensor/dtype.hpp"

namespace fullwarp::attn {
namespace {

enum class Suite : std::uint8_t { small, grid, decode };

constexpr auto kSuites =
    std::to_array<Named<Suite>>({{"small", Suite::small}, {"grid", Suite::grid}, {"decode", Suite::decode}});
constexpr auto kMasks = std::to_array<Named<Causal>>(
    {{"top-left", Causal::top_left}, {"bottom-right", Causal::bottom_right}, {"none", Causal::none}});
constexpr auto kLayouts = std::to_array<Named<Layout>>({{"bhnd", Layout::bhnd}, {"bnhd", Layout::bnhd}});

}  // namespace

double Case::effective_scale() const {
  return scale ? double{*scale} : 1 / std::sqrt(static_cast<double>(dim));
}

Extents strides_for(const Extents& shape, Layout layout) {
  if (layout == Layout::bhnd) return packed_strides(shape);
  const Extents swapped = packed_strides({shape[0], shape[2], shape[1], shape[3]});
  return {swapped[0], swapped[2], swapped[1], swapped[3]};
}

Causal default_mask(std::int64_t queries, std::int64_t keys) {
  if (queries == keys) return Causal::top_left;
  return queries < keys ? Causal::bottom_right : Causal::none;
}

double count_flops(const Case& shape) {
  const auto queries = static_cast<double>(shape.queries);
  const auto keys = static_cast<double>(shape.keys);
  const double side = std::min(queries, keys);
  const double triangle = shape.queries == shape.keys ? side * side / 2 : side * (side + 1) / 2;
  double scores = queries * keys;
  if (shape.causal == Causal::top_left) scores = triangle + (queries - side) * keys;
  if (shape.causal == Causal::bottom_right) scores = triangle + (keys - side) * queries;
  return 4 * static_cast<double>(shape.batch * shape.heads) * static_cast<double>(shape.dim) * scores;
}

records::Shape to_record(const Case& shape) {
  return {.queries = shape.queries,
          .keys = shape.keys,
          .batch = shape.batch,
          .heads = shape.heads,
          .kv_heads = shape.kv_heads,
          .dim = shape.dim,
          .dtype = fullwarp::name_of(shape.dtype),
          .causal = name_of(shape.causal),
          .layout = name_in(kLayouts, shape.layout),
          .scale = shape.effective_scale()};
}

std::string describe(const Case& shape) {
  std::string text = fmt::format("B={} H={}", shape.batch, shape.heads);
  if (shape.kv_heads != shape.heads) text += fmt::format(" Hkv={}", shape.kv_heads);
  text += fmt::format(" N={}", shape.queries);
  if (shape.keys != shape.queries) text += fmt::format(" Nk={}", shape.keys);
  text += fmt::format(" D={} {}", shape.dim, fullwarp::name_of(shape.dtype));
  if (shape.causal != Causal::none) text += " causal " + name_of(shape.causal);
  if (shape.layout == Layout::bnhd) text += " bnhd";
  return text;
}

std::vector<Case> suite_cases(std::string_view name, const Case& like) {
  std::vector<Case> cases;
  const auto add = [&](std::int64_t batch, std::int64_t heads, std::int64_t kv_heads, std::int64_t queries,
                       std::int64_t keys, std::int64_t dim, Causal causal) {
    cases.push_back(
        {batch, heads, kv_heads, queries, keys, dim, like.dtype, causal, like.layout, like.scale});
  };
  switch (value_in(kSuites, "suite", name)) {
    case Suite::small:
      for (const int length : {512, 1024, 2048}) add(1, 8, 8, length, length, 64, Causal::top_left);
      break;
    case Suite::grid:
      // The FlashAttention papers' grid: 16,384 tokens, and 2,048 channels across the heads.
      for (const int dim : {64, 128, 256}) {
        for (const Causal causal : {Causal::none, Causal::top_left}) {
          for (const int length : {1024, 4096, 16384})
            add(16384 / length, 2048 / dim, 2048 / dim, length, length, dim, causal);
        }
      }
      break;
    case Suite::decode:
      add(1, 32, 8, 1, 32768, 128, Causal::none);
      add(16, 32, 8, 1, 8192, 128, Causal::none);
      break;
  }
  return cases;
}

std::string name_of(Causal causal) { return name_in(kMasks, causal); }
Causal parse_causal(std::string_view text) { return value_in(kMasks, "causal alignment", text); }
Layout parse_layout(std::string_view text) { return value_in(kLayouts, "layout", text); }

}  // namespace fullwarp::attn
