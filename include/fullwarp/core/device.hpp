#pragma once

#include <cstdint>

struct CUstream_st;

namespace fullwarp {

/// The same type as `cudaStream_t`, without CUDA's headers. Null is the default stream.
using Stream = CUstream_st*;

struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  int index = 0;

  [[nodiscard]] static constexpr Device cpu() { return {}; }
  [[nodiscard]] static constexpr Device cuda(int ordinal = 0) { return {Kind::cuda, ordinal}; }
  [[nodiscard]] constexpr bool is_cuda() const { return kind == Kind::cuda; }

  friend constexpr bool operator==(Device, Device) = default;
};

}  // namespace fullwarp
