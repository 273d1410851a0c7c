#include "device/gpu/blas.hpp"

#include <fmt/core.h>
#include <library_types.h>

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>

#include "base/allocation.hpp"
#include "device/gpu/check.hpp"
#include "device/gpu/cuda_libraries.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::gpu {
namespace {

// The little of cuBLAS's C interface that we call is declared here, since some toolkits lack its headers.
using Handle = void*;
using Status = int;
constexpr int kPlain = 0;
constexpr int kTransposed = 1;
constexpr int kComputeFp32 = 68;
constexpr int kDefaultAlgorithm = -1;

using Gemm = Status(Handle, int, int, int, int, int, const void*, const void*, cudaDataType, int, long long,
                    const void*, cudaDataType, int, long long, const void*, void*, cudaDataType, int,
                    long long, int, int, int);

class Cublas {
 public:
  void multiply(const MatrixProduct& p, Stream stream, void* workspace) {
    // A handle holds its stream and workspace, so calls take turns.
    const std::scoped_lock lock(mutex_);
    Handle handle = handle_for_current_device();
    require(set_stream_(handle, stream));
    require(set_workspace_(handle, workspace, p.workspace_bytes));

    const cudaDataType type = data_type(p.dtype);
    const auto rows = static_cast<int>(p.rows);
    const auto columns = static_cast<int>(p.columns);
    const auto depth = static_cast<int>(p.depth);
    const float zero = 0;
    // cuBLAS is column-major, so it computes the transpose: right^T left^T.
    require(gemm_(handle, p.right_transposed ? kTransposed : kPlain, kPlain, columns, rows, depth, &p.scale,
                  p.right, type, p.right_transposed ? depth : columns, p.columns * p.depth, p.left, type,
                  depth, p.rows * p.depth, &zero, p.result, type, columns, p.rows * p.columns,
                  static_cast<int>(p.batch), kComputeFp32, kDefaultAlgorithm));
  }

 private:
  static cudaDataType data_type(DType dtype) {
    if (dtype == DType::fp32) return CUDA_R_32F;
    return dtype == DType::fp16 ? CUDA_R_16F : CUDA_R_16BF;
  }

  Handle handle_for_current_device() {
    int device = 0;
    check(cudaGetDevice(&device), "reading the current device");
    Handle& handle = handles_[device];
    if (handle == nullptr) {
      const RelaxedCapture relaxed;
      require(create_(&handle));
    }
    return handle;
  }

  void require(Status status) const {
    if (status != 0) throw_cublas_error(status, describe_(status));
  }

  SharedLibrary library_ = load_cuda_library(fmt::format("libcublas.so.{}", CUDART_VERSION / 1000), "cuBLAS");
  Status (*create_)(Handle*) = library_.require<Status(Handle*)>("cublasCreate_v2");
  Status (*set_stream_)(Handle, Stream) = library_.require<Status(Handle, Stream)>("cublasSetStream_v2");
  Status (*set_workspace_)(Handle, void*, std::size_t) =
      library_.require<Status(Handle, void*, std::size_t)>("cublasSetWorkspace_v2");
  const char* (*describe_)(Status) = library_.require<const char*(Status)>("cublasGetStatusString");
  Gemm* gemm_ = library_.require<Gemm>("cublasGemmStridedBatchedEx");
  std::mutex mutex_;
  std::map<int, Handle> handles_;
};

}  // namespace

void multiply(const MatrixProduct& product, Stream stream, Allocator& allocator) {
  if (std::max({product.batch, product.rows, product.columns, product.depth}) >
      std::numeric_limits<int>::max()) {
    throw Unsupported("cuBLAS takes matrices of fewer than 2^31 rows");
  }
  static Cublas cublas;
  // Left to itself, cuBLAS would use memory that no one counts, and allocate inside a captured graph.
  const Allocation workspace(allocator, product.workspace_bytes, stream);
  cublas.multiply(product, stream, workspace.data());
}

}  // namespace fullwarp::gpu
