#pragma once

#include <cstdint>
#include <memory>

#include "base/allocation.hpp"
#include "device/gpu/matmul_mode.hpp"

namespace fullwarp::gpu {

/// result[i][j] = the dot product of left[i] and right[j], for packed square matrices, through cuBLASLt.
/// That is the one layout which every mode has a fast kernel for.
class SquareProduct {
 public:
  /// For `device`, which must be current. Throws `Unsupported` if cuBLASLt cannot be loaded.
  SquareProduct(MatmulMode mode, std::int64_t size, int device);

  /// Throws `Unsupported` if the device cannot multiply in this mode at all.
  void run(const void* left, const void* right, void* result, Stream stream) const;

 private:
  MatmulMode mode_;
  std::unique_ptr<void, int (*)(void*)> library_, operation_, operand_layout_, result_layout_;
  Allocation workspace_;
};

}  // namespace fullwarp::gpu
