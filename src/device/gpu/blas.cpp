#include "device/gpu/blas.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>

#include "base/allocation.hpp"
#include "device/gpu/check.hpp"
#include "device/gpu/cublas_abi.hpp"
#include "device/gpu/cuda_libraries.hpp"
#include "device/gpu/cuda_type.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::gpu {
namespace {

class Cublas {
 public:
  void multiply(const MatrixProduct& p, Stream stream, void* workspace) {
    // A handle holds its stream and workspace, so calls take turns.
    const std::scoped_lock lock(mutex_);
    void* handle = handle_for_current_device();
    call("cublasSetStream_v2", handle, stream);
    call("cublasSetWorkspace_v2", handle, workspace, p.workspace_bytes);

    const cudaDataType type = cuda_type(p.dtype);
    const auto rows = static_cast<int>(p.rows);
    const auto columns = static_cast<int>(p.columns);
    const auto depth = static_cast<int>(p.depth);
    const float zero = 0;
    // cuBLAS is column-major, so it computes the transpose: right^T left^T.
    call("cublasGemmStridedBatchedEx", handle, p.right_transposed ? cublas::kTransposed : cublas::kPlain,
         cublas::kPlain, columns, rows, depth, &p.scale, p.right, type, p.right_transposed ? depth : columns,
         p.columns * p.depth, p.left, type, depth, p.rows * p.depth, &zero, p.result, type, columns,
         p.rows * p.columns, static_cast<int>(p.batch), cublas::kInFp32, cublas::kDefaultAlgorithm);
  }

 private:
  void* handle_for_current_device() {
    int device = 0;
    check(cudaGetDevice(&device), "reading the current device");
    void*& handle = handles_[device];
    if (handle == nullptr) {
      const RelaxedCapture relaxed;
      call("cublasCreate_v2", &handle);
    }
    return handle;
  }

  template <class... Arguments>
  void call(SymbolFor<cublas::AbiTag, Arguments...> name, Arguments... arguments) const {
    if (const int status = library_.require(name)(arguments...); status != cublas::kSuccess)
      throw_cublas_error(status,
                         library_.require<cublas::AbiTag, const char*(int)>("cublasGetStatusString")(status));
  }

  SharedLibrary library_ = load_cuda_library(fmt::format("libcublas.so.{}", CUDART_VERSION / 1000), "cuBLAS");
  std::mutex mutex_;
  std::map<int, void*> handles_;
};

}  // namespace

void multiply(const MatrixProduct& product, Stream stream, Allocator& allocator) {
  if (std::max({product.batch, product.rows, product.columns, product.depth}) >
      std::numeric_limits<int>::max()) {
    throw Unsupported("cuBLAS takes matrices of fewer than 2^31 rows");
  }
  static Cublas shared;
  // Left to itself, cuBLAS would use memory that no one counts, and allocate inside a captured graph.
  const Allocation workspace(allocator, product.workspace_bytes, stream);
  shared.multiply(product, stream, workspace.data());
}

}  // namespace fullwarp::gpu
