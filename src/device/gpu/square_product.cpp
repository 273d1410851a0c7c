#include "device/gpu/square_product.hpp"

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include "base/units.hpp"
#include "device/gpu/cublas_abi.hpp"
#include "device/gpu/cuda_libraries.hpp"
#include "device/gpu/cuda_type.hpp"
#include "device/gpu/memory.hpp"

namespace fullwarp::gpu {
namespace {

const SharedLibrary& blas_lt() {
  static const SharedLibrary loaded =
      load_cuda_library(fmt::format("libcublasLt.so.{}", CUDART_VERSION / 1000), "cuBLAS");
  return loaded;
}

template <class... Arguments>
void call_blas_lt(SymbolFor<cublas::AbiTag, Arguments...> name, Arguments... arguments) {
  if (const int status = blas_lt().require(name)(arguments...); status != cublas::kSuccess)
    throw_cublas_error(
        status, blas_lt().require<cublas::AbiTag, const char*(int)>("cublasLtGetStatusString")(status));
}

template <class... Arguments>
std::unique_ptr<void, int (*)(void*)> create_in_blas_lt(
    SymbolFor<cublas::AbiTag, void**, Arguments...> create, SymbolFor<cublas::AbiTag, void*> destroy,
    Arguments... arguments) {
  void* handle = nullptr;
  call_blas_lt(create, &handle, arguments...);
  return {handle, blas_lt().require(destroy)};
}

std::unique_ptr<void, int (*)(void*)> square_layout(cudaDataType type, std::int64_t size) {
  return create_in_blas_lt("cublasLtMatrixLayoutCreate", "cublasLtMatrixLayoutDestroy", type, size, size,
                           size);
}

int compute_type(MatmulMode mode) {
  if (mode == MatmulMode::int8) return cublas::kInInt32;
  return mode == MatmulMode::tf32 ? cublas::kInTf32 : cublas::kInFp32;
}

}  // namespace

SquareProduct::SquareProduct(MatmulMode mode, std::int64_t size, int device)
    : mode_(mode),
      library_(create_in_blas_lt("cublasLtCreate", "cublasLtDestroy")),
      operation_(create_in_blas_lt("cublasLtMatmulDescCreate", "cublasLtMatmulDescDestroy",
                                   compute_type(mode), mode == MatmulMode::int8 ? CUDA_R_32I : CUDA_R_32F)),
      operand_layout_(square_layout(cuda_type(operand_type(mode)), size)),
      result_layout_(square_layout(cuda_type(result_type(mode)), size)),
      workspace_(direct_allocator(device), 32 * kMiB) {
  call_blas_lt("cublasLtMatmulDescSetAttribute", operation_.get(), cublas::kFirstOperandOperation,
               &cublas::kTransposed, sizeof cublas::kTransposed);
}

void SquareProduct::run(const void* left, const void* right, void* result, Stream stream) const {
  const float one = 1;
  const std::int32_t whole_one = 1;
  // All zero bits, as a float and as an integer.
  const std::int32_t zero = 0;
  const void* scale = mode_ == MatmulMode::int8 ? static_cast<const void*>(&whole_one) : &one;
  const void* best_algorithm = nullptr;
  // cuBLAS is column-major, so `right` comes first.
  call_blas_lt("cublasLtMatmul", library_.get(), operation_.get(), scale, right, operand_layout_.get(), left,
               operand_layout_.get(), &zero, result, result_layout_.get(), result, result_layout_.get(),
               best_algorithm, workspace_.data(), workspace_.bytes(), stream);
}

}  // namespace fullwarp::gpu
