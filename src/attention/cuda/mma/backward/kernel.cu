#include "attention/cuda/backward/kernels.hpp"
#include "attention/cuda/backward/tile_table.hpp"
#include "attention/cuda/instantiate.cuh"
#include "attention/cuda/mma/backward/key_warp.cuh"
#include "attention/cuda/mma/backward/value_warp.cuh"

namespace fullwarp::attn::mma {

/// A block takes its number from a counter, since the GPU may start blocks in any order.
template <class Layout>
__global__ void __launch_bounds__(Layout::kThreads, 1)
    backward_kernel(const __grid_constant__ BackwardArguments arguments) {
  if (threadIdx.x == 0) {
    for (int pair = 0; pair < Layout::kPairs; ++pair) Layout::weights_stored(pair).initialise();
    const int number = atomicAdd(&arguments.work.totals->claimed, 1);
    if (!arguments.locate(number, Layout::kKeys, Layout::kQueries, Layout::tile())) Layout::tile().steps = -1;
  }
  __syncwarp();
  const int warp = warp_index();
  if (warp == 0) place_steps<Layout>(arguments, 0);
  __syncthreads();
  if (Layout::tile().steps < 0) return;
  if (warp < Layout::kPairs) {
    ValueWarp<Layout>(arguments, warp).run();
  } else {
    KeyWarp<Layout>(arguments, warp - Layout::kPairs).run();
  }
}

}  // namespace fullwarp::attn::mma

fullwarp::gpu::Kernel fullwarp::attn::mma_backward_kernel(std::size_t shape_index, DType dtype) {
  return instantiate<kBackwardTable, KernelFamily::mma>(
      shape_index, dtype, []<class T, class Choice>(T, Choice) {
        using Layout = mma::MmaBackwardLayout<T, Choice>;
        return gpu::Kernel{.function = reinterpret_cast<const void*>(&mma::backward_kernel<Layout>),
                           .threads = Layout::kThreads,
                           .shared_bytes = Layout::kSharedBytes};
      });
}
