#include "attention/sweep/case.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "attention/results/feature_words.hpp"
#include "base/names.hpp"
#include "tensor/dtype.hpp"

namespace fullwarp::attn {
namespace {

constexpr auto kMasks = std::to_array<Named<Causal>>(
    {{"top-left", Causal::top_left}, {"bottom-right", Causal::bottom_right}, {"none", Causal::none}});
constexpr auto kLayouts = std::to_array<Named<Layout>>({{"bhnd", Layout::bhnd}, {"bnhd", Layout::bnhd}});

CaseSequence masked_sequence(const Case& shape, CaseSequence sequence) {
  std::int64_t diagonal = shape.keys - shape.queries;
  if (shape.causal == Causal::top_left) diagonal = 0;
  if (shape.causal == Causal::bottom_right) diagonal = sequence.keys - sequence.queries;
  if (shape.window.left) sequence.lowest = diagonal - *shape.window.left;
  if (shape.window.right) sequence.highest = diagonal + *shape.window.right;
  if (shape.causal != Causal::none) sequence.highest = diagonal;
  return sequence;
}

double count_scores(const Case& shape, const CaseSequence& sequence) {
  if (shape.causal != Causal::none && !shape.window.left && sequence.queries == sequence.keys)
    return static_cast<double>(sequence.queries * sequence.keys) / 2;
  std::int64_t scores = 0;
  for (std::int64_t query = 0; query < sequence.queries; ++query) {
    const auto [first, end] = sequence.keys_seen_by(query);
    scores += end - first;
  }
  return static_cast<double>(scores);
}

}  // namespace

bool Case::is_plain() const {
  return pass == Pass::forward && value_size() == dim && !has_window() && softcap == 0 && !sinks &&
         batching == Batching::dense;
}

double Case::effective_scale() const {
  return scale ? double{*scale} : 1 / std::sqrt(static_cast<double>(dim));
}

std::pair<std::int64_t, std::int64_t> CaseSequence::keys_seen_by(std::int64_t query) const {
  const std::int64_t first = lowest ? std::clamp<std::int64_t>(query + *lowest, 0, keys) : 0;
  return {first, highest ? std::clamp(query + *highest + 1, first, keys) : keys};
}

std::vector<CaseSequence> sequences_of(const Case& shape) {
  std::vector<CaseSequence> sequences;
  const auto add = [&](const CaseSequence& sequence) {
    sequences.push_back(masked_sequence(shape, sequence));
  };
  if (shape.batching == Batching::dense) {
    for (std::int64_t batch = 0; batch < shape.batch; ++batch) add({batch, 0, shape.queries, shape.keys});
  }
  std::int64_t first_row = 0;
  for (const std::int64_t length : shape.lengths) {
    if (shape.batching == Batching::packed) {
      add({0, std::exchange(first_row, first_row + length), length, length});
    } else {
      add({std::ssize(sequences), 0, shape.pads_queries() ? length : shape.queries, length});
    }
  }
  return sequences;
}

std::vector<Extents> result_shapes(const Case& shape) {
  if (shape.pass == Pass::forward) return {shape.out_shape()};
  std::vector<Extents> shapes{shape.query_shape(), shape.key_shape(), shape.value_shape()};
  if (shape.sinks) shapes.push_back({1, shape.heads, 1, 1});
  return shapes;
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
  double scores = 0;
  for (const CaseSequence& sequence : sequences_of(shape)) scores += count_scores(shape, sequence);
  const double forward = 2 * static_cast<double>(shape.heads * (shape.dim + shape.value_size())) * scores;
  return shape.pass == Pass::backward ? 2.5 * forward : forward;
}

records::Shape to_record(const Case& shape) {
  const auto lengths_if = [&](Batching batching) {
    return shape.batching == batching ? records::Text(fmt::format("{}", fmt::join(shape.lengths, ",")))
                                      : std::nullopt;
  };
  return {.queries = shape.queries,
          .keys = shape.keys,
          .batch = shape.batch,
          .heads = shape.heads,
          .kv_heads = shape.kv_heads,
          .dim = shape.dim,
          .dtype = fullwarp::name_of(shape.dtype),
          .causal = name_of(shape.causal),
          .layout = name_in(kLayouts, shape.layout),
          .scale = shape.effective_scale(),
          .pass = name_of(shape.pass),
          .value_dim = shape.value_size(),
          .window_left = shape.window.left,
          .window_right = shape.window.right,
          .softcap = shape.softcap != 0 ? records::Number(shape.softcap) : std::nullopt,
          .sinks = shape.sinks,
          .packed_lengths = lengths_if(Batching::packed),
          .padded_lengths = lengths_if(Batching::padded)};
}

std::string describe(const Case& shape) {
  std::string text = fmt::format("B={} H={}", shape.batch, shape.heads);
  if (shape.kv_heads != shape.heads) text += fmt::format(" Hkv={}", shape.kv_heads);
  text += fmt::format(" N={}", shape.queries);
  if (shape.keys != shape.queries) text += fmt::format(" Nk={}", shape.keys);
  text += fmt::format(" D={} {}", shape.dim, fullwarp::name_of(shape.dtype));
  if (shape.causal != Causal::none) text += " causal " + name_of(shape.causal);
  if (shape.layout == Layout::bnhd) text += " bnhd";
  return with_features(text, to_record(shape));
}

std::string name_of(Pass pass) {
  return pass == Pass::forward ? records::pass::kForward : records::pass::kBackward;
}
std::string name_of(Causal causal) { return name_in(kMasks, causal); }
Causal parse_causal(std::string_view text) { return value_in(kMasks, "causal alignment", text); }
Layout parse_layout(std::string_view text) { return value_in(kLayouts, "layout", text); }

}  // namespace fullwarp::attn
