#include "tensor/random.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/arithmetic.hpp"
#include "device/cpu/host.hpp"
#include "device/cpu/parallel.hpp"
#include "tensor/convert.hpp"
#include "tensor/dtype.hpp"
#include "tensor/shape.hpp"

namespace fullwarp {
namespace {

/// Value number `index` of the SplitMix64 generator that starts at `state`.
std::uint64_t split_mix(std::uint64_t state, std::uint64_t index) {
  std::uint64_t bits = state + (index + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

/// The Box-Muller transform. A library's distribution may change its values from one version to the next.
void normal_pair(std::uint64_t bits, float* pair) {
  const float radius = std::sqrt(-2 * std::log(static_cast<float>((bits >> 40) + 1) * 0x1p-24F));
  const float angle = static_cast<float>(bits & 0xffffffU) * 0x1p-23F * std::numbers::pi_v<float>;
  pair[0] = radius * std::cos(angle);
  pair[1] = radius * std::sin(angle);
}

}  // namespace

OwnedTensor random_normal(DType dtype, const Extents& shape, std::uint64_t seed, std::uint64_t sequence) {
  constexpr std::int64_t kChunk = 4096;
  OwnedTensor tensor(dtype, shape);
  const auto count = static_cast<std::int64_t>(element_count(shape));
  const std::uint64_t state = split_mix(split_mix(seed, 0), sequence);
  const cpu::Isa isa = cpu::chosen_isa();
  cpu::parallel_for(ceil_div(count, kChunk), cpu::usable_cores(), [&](std::int64_t chunk, int) {
    const std::int64_t first = chunk * kChunk;
    const std::int64_t length = std::min(kChunk, count - first);
    std::array<float, kChunk> values;
    for (std::int64_t i = 0; i < length; i += 2) {
      normal_pair(split_mix(state, static_cast<std::uint64_t>(first + i) / 2), values.data() + i);
    }
    cpu::narrow(values.data(), static_cast<std::byte*>(tensor.view().data) + first * size_of(dtype),
                {.dtype = dtype, .rows = 1, .columns = length}, isa);
  });
  return tensor;
}

}  // namespace fullwarp
