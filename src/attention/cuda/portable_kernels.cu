// The kernels that run on every GPU. They share a file, since nvcc spends longer on its headers than on them.
#include "attention/cuda/math_kernels.cuh"
#include "attention/cuda/merge_splits.cuh"
#include "kernels/element_type.cuh"

namespace fullwarp::attn {
namespace {

template <class Function>
gpu::Kernel describe(Function* function, int threads) {
  return {.function = reinterpret_cast<const void*>(function), .threads = threads};
}

}  // namespace

gpu::Kernel merge_kernel(DType dtype) {
  return kernels::with_element_type(dtype, []<class T>(T) { return describe(&merge<T>, kMergeThreads); });
}

gpu::Kernel widen_kernel(DType dtype) {
  return kernels::with_element_type(dtype, []<class T>(T) { return describe(&widen<T>, kMathThreads); });
}

gpu::Kernel narrow_kernel(DType dtype) {
  return kernels::with_element_type(dtype, []<class T>(T) { return describe(&narrow<T>, kMathThreads); });
}

gpu::Kernel softmax_kernel() { return describe(&softmax, kMathThreads); }

}  // namespace fullwarp::attn
