#include "device/gpu/tensor_map.hpp"

#include <cuda.h>
#include <fmt/core.h>

#include <bit>

#include "device/gpu/driver.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::gpu {

TensorMap make_tensor_map(const TiledTensor& tensor) {
  auto* const encode = FULLWARP_DRIVER(cuTensorMapEncodeTiled);

  const std::array<cuuint32_t, 4> box{tensor.box_columns, tensor.box_rows, 1, 1};
  const std::array<cuuint32_t, 4> every_element{1, 1, 1, 1};
  // A box takes 128 bytes of a row. Fetching the next box's with it keeps DRAM's bursts whole.
  const auto promotion =
      tensor.sizes[0] >= 128 ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  CUtensorMap map{};
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, const_cast<void*>(tensor.data), tensor.sizes.data(),
             tensor.stride_bytes.data(), box.data(), every_element.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_128B, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw DeviceError(fmt::format("the driver refused a tensor map (error {})", static_cast<int>(status)));
  }
  return std::bit_cast<TensorMap>(map);
}

}  // namespace fullwarp::gpu
