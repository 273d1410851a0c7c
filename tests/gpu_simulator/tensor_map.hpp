#pragma once

#include <array>
#include <cstdint>

namespace fullwarp::simulator {

/// What the stand-in driver keeps in the 128 opaque bytes of a CUtensorMap.
struct EncodedTensorMap {
  static constexpr std::uint32_t kMagic = 0x7e4503a9;
  static constexpr int kMostAxes = 5;

  std::uint64_t address = 0;
  std::array<std::uint64_t, kMostAxes> sizes{};
  /// In bytes. The first is an element's size.
  std::array<std::uint64_t, kMostAxes> strides{};
  std::array<std::uint32_t, kMostAxes> box{};
  std::uint32_t rank = 0;
  /// 16 for none.
  std::uint32_t swizzle_bytes = 0;
  std::uint32_t magic = kMagic;
  bool is_fp32 = false;
};

}  // namespace fullwarp::simulator
