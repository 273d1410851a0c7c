#pragma once

#include <library_types.h>

#include <cstddef>
#include <cstdint>

#include "device/gpu/abi.hpp"
#include "fullwarp/core/device.hpp"

// What we use of cublas_v2.h and cublasLt.h.
namespace fullwarp::gpu::cublas {

inline constexpr int kSuccess = ABI_VALUE(0, CUBLAS_STATUS_SUCCESS);
inline constexpr int kAllocationFailed = ABI_VALUE(3, CUBLAS_STATUS_ALLOC_FAILED);
inline constexpr int kArchitectureMismatch = ABI_VALUE(8, CUBLAS_STATUS_ARCH_MISMATCH);
inline constexpr int kNotSupported = ABI_VALUE(15, CUBLAS_STATUS_NOT_SUPPORTED);
inline constexpr int kPlain = ABI_VALUE(0, CUBLAS_OP_N);
inline constexpr int kTransposed = ABI_VALUE(1, CUBLAS_OP_T);
inline constexpr int kInFp32 = ABI_VALUE(68, CUBLAS_COMPUTE_32F);
inline constexpr int kInInt32 = ABI_VALUE(72, CUBLAS_COMPUTE_32I);
inline constexpr int kInTf32 = ABI_VALUE(77, CUBLAS_COMPUTE_32F_FAST_TF32);
inline constexpr int kDefaultAlgorithm = ABI_VALUE(-1, CUBLAS_GEMM_DEFAULT);
inline constexpr int kFirstOperandOperation = ABI_VALUE(3, CUBLASLT_MATMUL_DESC_TRANSA);

struct AbiTag {};
ABI_FUNCTIONS(const char*(int), cublasGetStatusString, cublasLtGetStatusString);
ABI_FUNCTIONS(int(void**), cublasCreate_v2, cublasLtCreate);
ABI_FUNCTIONS(int(void*), cublasLtDestroy, cublasLtMatmulDescDestroy, cublasLtMatrixLayoutDestroy);
ABI_FUNCTIONS(int(void*, Stream), cublasSetStream_v2);
ABI_FUNCTIONS(int(void*, void*, std::size_t), cublasSetWorkspace_v2);
ABI_FUNCTIONS(int(void*, int, int, int, int, int, const float*, const void*, cudaDataType, int, std::int64_t,
                  const void*, cudaDataType, int, std::int64_t, const float*, void*, cudaDataType, int,
                  std::int64_t, int, int, int),
              cublasGemmStridedBatchedEx);
ABI_FUNCTIONS(int(void**, int, cudaDataType), cublasLtMatmulDescCreate);
ABI_FUNCTIONS(int(void*, int, const int*, std::size_t), cublasLtMatmulDescSetAttribute);
ABI_FUNCTIONS(int(void**, cudaDataType, std::int64_t, std::int64_t, std::int64_t),
              cublasLtMatrixLayoutCreate);
ABI_FUNCTIONS(int(void*, void*, const void*, const void*, void*, const void*, void*, const int*, void*, void*,
                  void*, void*, const void*, void*, std::size_t, Stream),
              cublasLtMatmul);

}  // namespace fullwarp::gpu::cublas
