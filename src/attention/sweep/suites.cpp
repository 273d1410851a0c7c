#include "attention/sweep/suites.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/names.hpp"
#include "tensor/random.hpp"

namespace fullwarp::attn {
namespace {

enum class Suite : std::uint8_t { small, grid, decode, train, packed, window };

constexpr auto kSuites = std::to_array<Named<Suite>>({{"small", Suite::small},
                                                      {"grid", Suite::grid},
                                                      {"decode", Suite::decode},
                                                      {"train", Suite::train},
                                                      {"packed", Suite::packed},
                                                      {"window", Suite::window}});

// The FlashAttention papers' sizes.
constexpr int kGridTokens = 16384;
constexpr int kGridChannels = 2048;

Case with_sizes(Case shape, std::int64_t batch, std::int64_t heads, std::int64_t kv_heads,
                std::int64_t queries, std::int64_t keys, std::int64_t dim, Causal causal) {
  shape.batch = batch;
  shape.heads = heads;
  shape.kv_heads = kv_heads;
  shape.queries = queries;
  shape.keys = keys;
  shape.dim = dim;
  shape.causal = causal;
  return shape;
}

Case on_the_grid(const Case& like, int length, int dim, Causal causal) {
  return with_sizes(like, kGridTokens / length, kGridChannels / dim, kGridChannels / dim, length, length, dim,
                    causal);
}

std::vector<Case> small_cases(const Case& like) {
  std::vector<Case> cases;
  for (const int length : {512, 1024, 2048})
    cases.push_back(with_sizes(like, 1, 8, 8, length, length, 64, Causal::top_left));
  return cases;
}

std::vector<Case> grid_cases(Case like, Pass pass) {
  like.pass = pass;
  std::vector<Case> cases;
  for (const int dim : {64, 128, 256}) {
    for (const Causal causal : {Causal::none, Causal::top_left}) {
      for (const int length : {1024, 4096, 16384}) cases.push_back(on_the_grid(like, length, dim, causal));
    }
  }
  return cases;
}

/// Log-normal, with a median of 700 and a mean near 1,200. The last one takes the tokens that are left.
std::vector<std::int64_t> document_lengths(std::int64_t tokens, std::uint64_t seed, std::uint64_t draw) {
  constexpr std::int64_t kShortest = 8;
  constexpr std::int64_t kLongest = 8192;
  // The inputs take the first few sequences of the seed.
  constexpr std::uint64_t kFirstSequence = 100;
  const OwnedTensor normals = random_normal(DType::fp32, {tokens / kShortest}, seed, kFirstSequence + draw);
  std::vector<std::int64_t> lengths;
  while (tokens > 0) {
    const auto drawn = static_cast<std::int64_t>(700 * std::exp(1.2 * normals.floats()[lengths.size()]));
    std::int64_t length = std::clamp(drawn, kShortest, kLongest);
    if (tokens - length < kShortest) length = tokens <= kLongest ? tokens : tokens - kShortest;
    lengths.push_back(length);
    tokens -= length;
  }
  return lengths;
}

std::vector<Case> packed_cases(const Case& like, std::uint64_t seed) {
  constexpr int kTokens = 32768;
  constexpr std::uint64_t kDraws = 3;
  // The heads of Llama-3-8B.
  Case shape = with_sizes(like, 1, 32, 8, kTokens, kTokens, 128, Causal::top_left);
  shape.batching = Batching::packed;
  std::vector<Case> cases;
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    if (pass == Pass::forward && like.pass == Pass::backward) continue;
    shape.pass = pass;
    for (std::uint64_t draw = 0; draw < kDraws; ++draw) {
      shape.lengths = document_lengths(kTokens, seed, draw);
      cases.push_back(shape);
    }
  }
  return cases;
}

std::vector<Case> window_cases(const Case& like) {
  constexpr auto kDimsAndWindows =
      std::to_array<std::pair<int, int>>({{64, 128}, {128, 1024}, {128, 4096}, {256, 4096}});
  std::vector<Case> cases;
  for (const auto& [dim, left] : kDimsAndWindows) {
    for (const float softcap : {0.0F, 50.0F}) {
      Case& shape = cases.emplace_back(on_the_grid(like, kGridTokens, dim, Causal::top_left));
      shape.window = {left, 0};
      shape.softcap = softcap;
    }
  }
  return cases;
}

}  // namespace

Case suite_defaults(std::string_view name) {
  const Suite suite = value_in(kSuites, "suite", name);
  if (suite == Suite::small || suite == Suite::grid || suite == Suite::decode) return {};
  // As a model has them. In the other layout, PyTorch's flash would copy two tensors in each backward pass.
  return {.dtype = DType::bf16, .layout = Layout::bnhd};
}

std::vector<Case> suite_cases(std::string_view name, const Case& like, std::uint64_t seed) {
  switch (value_in(kSuites, "suite", name)) {
    case Suite::small: return small_cases(like);
    case Suite::grid: return grid_cases(like, like.pass);
    case Suite::decode:
      return {with_sizes(like, 1, 32, 8, 1, 32768, 128, Causal::none),
              with_sizes(like, 16, 32, 8, 1, 8192, 128, Causal::none)};
    case Suite::train: return grid_cases(like, Pass::backward);
    case Suite::packed: return packed_cases(like, seed);
    case Suite::window: return window_cases(like);
  }
  return {};
}

}  // namespace fullwarp::attn
