#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "fullwarp/tensor/dtype.hpp"

namespace fullwarp {

struct NpyArray {
  DType dtype;
  std::vector<std::int64_t> shape;
  /// Little-endian, in row-major order.
  std::string data{};
};

/// Whether the bytes start as a .npy file does.
[[nodiscard]] bool is_npy(std::string_view bytes);

/// Reads NumPy's format, in either byte order and either order of axes. Throws `InvalidInput`.
[[nodiscard]] NpyArray parse_npy(std::string_view bytes);

}  // namespace fullwarp
