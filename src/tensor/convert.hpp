#pragma once

#include <cstdint>

#include "device/cpu/isa.hpp"
#include "fullwarp/tensor/dtype.hpp"

namespace fullwarp::cpu {

/// A matrix of a compute type in host memory. Strides count elements.
struct MatrixLayout {
  DType dtype = DType::fp32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
};

/// Reads a matrix into packed fp32.
void widen(const void* from, const MatrixLayout& layout, float* to, Isa isa = chosen_isa());

/// Writes packed fp32 into a matrix, rounding to nearest even.
void narrow(const float* from, void* to, const MatrixLayout& layout, Isa isa = chosen_isa());

}  // namespace fullwarp::cpu
