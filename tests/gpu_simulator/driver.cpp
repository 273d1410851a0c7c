// Stands in for libcuda.so.1. The checks of a tensor map are those that cuda.h documents.
#include <cuda.h>

#include <cstring>

#include "gpu_simulator/tensor_map.hpp"

namespace fullwarp::simulator {
namespace {

std::uint64_t element_bytes(CUtensorMapDataType type) {
  switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8: return 1;
    case CU_TENSOR_MAP_DATA_TYPE_UINT16:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16: return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT32:
    case CU_TENSOR_MAP_DATA_TYPE_INT32:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT32: return 4;
    default: return 0;
  }
}

bool is_valid(const EncodedTensorMap& map) {
  for (std::uint32_t axis = 0; axis < map.rank; ++axis) {
    if (map.sizes[axis] == 0 || map.sizes[axis] > 1ULL << 32 || map.box[axis] == 0 || map.box[axis] > 256)
      return false;
    if (axis > 0 && (map.strides[axis] % 16 != 0 || map.strides[axis] >= 1ULL << 40)) return false;
  }
  const std::uint64_t row_bytes = map.box[0] * map.strides[0];
  return map.address != 0 && map.address % 16 == 0 && row_bytes % 16 == 0 &&
         (map.swizzle_bytes == 16 || row_bytes <= map.swizzle_bytes);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's names are not in our style.
extern "C" {

CUresult cuTensorMapEncodeTiled(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  if (reinterpret_cast<std::uint64_t>(encoded) % 64 != 0 || rank == 0 || rank > EncodedTensorMap::kMostAxes)
    return CUDA_ERROR_INVALID_VALUE;
  if (element_bytes(type) == 0 || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      swizzle > CU_TENSOR_MAP_SWIZZLE_128B || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
    return CUDA_ERROR_NOT_SUPPORTED;
  EncodedTensorMap map{.address = reinterpret_cast<std::uint64_t>(address),
                       .rank = rank,
                       .swizzle_bytes = 16U << swizzle,
                       .is_fp32 = type == CU_TENSOR_MAP_DATA_TYPE_FLOAT32};
  for (std::uint32_t axis = 0; axis < rank; ++axis) {
    if (steps[axis] != 1) return CUDA_ERROR_NOT_SUPPORTED;
    map.sizes[axis] = sizes[axis];
    map.strides[axis] = axis == 0 ? element_bytes(type) : strides[axis - 1];
    map.box[axis] = box[axis];
  }
  if (!is_valid(map)) return CUDA_ERROR_INVALID_VALUE;
  static_assert(sizeof map <= sizeof *encoded);
  std::memcpy(encoded, &map, sizeof map);
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace fullwarp::simulator
