#include "attention/cuda/hopper/backward/adder.cuh"
#include "attention/cuda/hopper/backward/fused_consumer.cuh"
#include "attention/cuda/hopper/backward/producer.cuh"
#include "attention/cuda/hopper/backward/query_gradient.cuh"
#include "attention/cuda/hopper/backward/wide_consumers.cuh"
#include "attention/cuda/instantiate.cuh"

namespace fullwarp::attn::hopper {

template <class Layout>
__device__ __forceinline__ void begin_backward(const BackwardMaps& maps) {
  if (threadIdx.x == 0) {
    prefetch_map(maps.inputs.q);
    prefetch_map(maps.inputs.k);
    prefetch_map(maps.inputs.v);
    prefetch_map(maps.d_out);
    Layout::initialise();
  }
  fence_barrier_init();
}

/// A persistent block that owns keys: one warpgroup moves data, and two compute.
template <class T, class Layout>
__global__ void __launch_bounds__(kBackwardThreads, 1)
    backward_kernel(const __grid_constant__ BackwardArguments arguments,
                    const __grid_constant__ BackwardMaps maps) {
  const int warp = warp_index();
  begin_backward<Layout>(maps);
  if (warp < kWarpgroupWarps) {
    decrease_registers<kBackwardProducerRegisters>();
    if (warp == 0) {
      if (elect_one()) load_key_tiles<Layout>(arguments, maps);
    } else if constexpr (Layout::kSumsQueries) {
      if (warp <= Layout::kAdders) {
        add_query_gradients<Layout>(arguments, warp - 1);
      } else if (elect_one()) {
        fence_score_gradients<Layout>();
      }
    }
  } else {
    increase_registers<kBackwardConsumerRegisters>();
    if constexpr (Layout::kSumsQueries) {
      with_cap(arguments, [&](auto capped) {
        FusedConsumer<T, Layout, capped.value>(arguments, warp - kWarpgroupWarps).run();
      });
    } else if (warp < 2 * kWarpgroupWarps) {
      compute_value_gradients<T, Layout>(arguments, warp % kWarpgroupWarps);
    } else {
      compute_key_gradients<T, Layout>(arguments, warp % kWarpgroupWarps);
    }
  }
}

template <class T, class Layout>
__global__ void __launch_bounds__(kBackwardThreads, 1)
    query_gradient_kernel(const __grid_constant__ BackwardArguments arguments,
                          const __grid_constant__ BackwardMaps maps) {
  const int warp = warp_index();
  begin_backward<Layout>(maps);
  if (warp < kWarpgroupWarps) {
    decrease_registers<kBackwardProducerRegisters>();
    if (warp == 0 && elect_one()) load_query_tiles<Layout>(arguments, maps);
  } else {
    increase_registers<kBackwardConsumerRegisters>();
    QueryGradientConsumer<T, Layout>(arguments, warp - kWarpgroupWarps).run();
  }
}

}  // namespace fullwarp::attn::hopper

fullwarp::gpu::Kernel fullwarp::attn::hopper_backward_kernel(std::size_t shape_index, DType dtype) {
  return instantiate<kBackwardTable, KernelFamily::hopper>(
      shape_index, dtype, []<class T, class Choice>(T, Choice) {
        using Layout = hopper::BackwardLayout<T, Choice>;
        return gpu::Kernel{.function = reinterpret_cast<const void*>(&hopper::backward_kernel<T, Layout>),
                           .threads = hopper::kBackwardThreads,
                           .shared_bytes = Layout::kSharedBytes};
      });
}

fullwarp::gpu::Kernel fullwarp::attn::hopper_query_gradient_kernel(std::size_t shape_index, DType dtype) {
  return instantiate<kBackwardTable, KernelFamily::hopper>(
      shape_index, dtype, []<class T, class Choice>(T, Choice) {
        if constexpr (Choice::kTile.sums_queries) {
          return gpu::Kernel{};
        } else {
          using Layout = hopper::QueryGradientLayout<T, Choice>;
          return gpu::Kernel{
              .function = reinterpret_cast<const void*>(&hopper::query_gradient_kernel<T, Layout>),
              .threads = hopper::kBackwardThreads,
              .shared_bytes = Layout::kSharedBytes};
        }
      });
}
