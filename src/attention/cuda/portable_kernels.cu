// The kernels that run on every GPU. They share a file, since nvcc spends longer on its headers than on them.
#include "attention/cuda/backward/kernels.hpp"
#include "attention/cuda/backward/row_kernels.cuh"
#include "attention/cuda/math_kernels.cuh"
#include "attention/cuda/merge_splits.cuh"
#include "attention/cuda/sequence_kernels.cuh"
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

gpu::Kernel list_sequences_kernel() { return describe(&list_sequences, kSequenceThreads); }

gpu::Kernel fill_padding_kernel() { return describe(&fill_padding, kSequenceThreads); }

gpu::Kernel prepare_backward_kernel(DType dtype) {
  return describe(dtype == DType::fp16 ? &prepare_backward<__half> : &prepare_backward<__nv_bfloat16>,
                  kRowKernelThreads);
}

gpu::Kernel sink_gradient_kernel() { return describe(&sink_gradient, kSinkThreads); }

gpu::Kernel add_splits_kernel(DType dtype) {
  return describe(dtype == DType::fp16 ? &add_splits<__half> : &add_splits<__nv_bfloat16>, kRowKernelThreads);
}

gpu::Kernel widen_kernel(DType dtype) {
  return kernels::with_element_type(dtype, []<class T>(T) { return describe(&widen<T>, kMathThreads); });
}

gpu::Kernel narrow_kernel(DType dtype) {
  return kernels::with_element_type(dtype, []<class T>(T) { return describe(&narrow<T>, kMathThreads); });
}

gpu::Kernel softmax_kernel(bool is_capped) {
  return describe(is_capped ? &softmax<true> : &softmax<false>, kMathThreads);
}

}  // namespace fullwarp::attn
