#pragma once

#include <cstddef>
#include <cstdint>

#include "fullwarp/core/allocator.hpp"
#include "fullwarp/tensor/dtype.hpp"

namespace fullwarp::gpu {

/// result = scale * left * right, for `batch` packed row-major matrices, summed in fp32 (never tf32).
struct MatrixProduct {
  DType dtype = DType::fp32;
  std::int64_t batch = 1;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  const void* left = nullptr;
  const void* right = nullptr;
  void* result = nullptr;
  /// `right` is stored as columns x depth.
  bool right_transposed = false;
  float scale = 1;
  /// cuBLAS leaves out the algorithms that need more.
  std::size_t workspace_bytes = 0;
};

/// Runs on the current device, through cuBLAS. Throws `Unsupported` if that cannot be loaded.
void multiply(const MatrixProduct& product, Stream stream, Allocator& allocator);

}  // namespace fullwarp::gpu
