#pragma once

#include "attention/cuda/backward/store_gradient.cuh"
#include "attention/cuda/hopper/backward/step_inputs.cuh"

// With wide heads a warpgroup has registers for only one of dK and dV. So both work on the same 64 keys: one
// computes the weights and dV, and passes the weights to the other, which computes dS and dK.
namespace fullwarp::attn::hopper {

template <class T, class Layout>
__device__ __forceinline__ void compute_value_gradients(const BackwardArguments& arguments, int warp) {
  auto keys = Layout::keys();
  auto exchange = Layout::weights();
  StepInputs<Layout> inputs;
  for_each_key_tile<Layout>([&](const KeyTile& tile, int steps) {
    Accumulator<Layout::kValueDim> d_values;
    d_values.clear();
    inputs.begin_tile(tile);
    if (steps > 0) keys.wait();
    for (int left = steps; left > 0; --left) {
      Accumulator<Layout::kQueries> scores;
      inputs.begin_step(arguments);
      inputs.queries().wait();
      multiply_async(scores, keys.slot(), inputs.queries().slot());
      const LogSums<Layout::kSlabs> log2_sums(inputs.statistics());
      await<0>(scores);
      if (left == 1) keys.release();

      LeftOperand<T, Layout::kQueries> weights;
      with_cap(arguments, [&](auto capped) {
        begin_weights<capped.value>(scores, arguments, log2_sums);
#pragma unroll
        for (int slab = 0; slab < Layout::kSlabs; ++slab) {
          finish_weights<T, capped.value>(weights.steps[slab], scores.values + slab * kSlabElements,
                                          arguments.scale_log2, inputs.statistics()[slab]);
        }
      });
      inputs.mask(arguments, tile, warp * kFragmentRows, weights);
      inputs.gradients().wait();
      accumulate_async(d_values, weights, inputs.gradients().slot());
      inputs.queries().release_as_warp();
      exchange.write_as_warp(
          [&](auto slot) { scores.store_to(shared_pointer<float4>(slot.address + warp * scores.kBytes)); });
      await<0>(d_values);
      inputs.gradients().release();
      inputs.end_step();
    }
    store_key_gradient<T, true>(arguments, tile, warp * kFragmentRows, d_values);
  });
}

template <class T, class Layout>
__device__ __forceinline__ void compute_key_gradients(const BackwardArguments& arguments, int warp) {
  auto values = Layout::values();
  auto exchange = Layout::weights();
  StepInputs<Layout> inputs;
  for_each_key_tile<Layout>([&](const KeyTile& tile, int steps) {
    Accumulator<Layout::kDim> d_keys;
    d_keys.clear();
    inputs.begin_tile(tile);
    if (steps > 0) values.wait();
    for (int left = steps; left > 0; --left) {
      Accumulator<Layout::kQueries> d_weights;
      inputs.begin_step(arguments);
      inputs.gradients().wait();
      multiply_async(d_weights, values.slot(), inputs.gradients().slot());
      inputs.queries().wait();
      Accumulator<Layout::kQueries> minus_delta;
      load_minus_delta(minus_delta, inputs.statistics());
      await<0>(d_weights);
      inputs.gradients().release();
      if (left == 1) values.release();

      d_weights.add(minus_delta);
      Accumulator<Layout::kQueries> slopes;
      exchange.wait();
      slopes.load_from(shared_pointer<float4>(exchange.slot().address + warp * slopes.kBytes));
      LeftOperand<T, Layout::kQueries> d_scores;
#pragma unroll
      for (int slab = 0; slab < Layout::kSlabs; ++slab) {
        score_gradient<T>(d_scores.steps[slab], slopes.values + slab * kSlabElements,
                          d_weights.values + slab * kSlabElements);
      }
      inputs.mask(arguments, tile, warp * kFragmentRows, d_scores);
      accumulate_async(d_keys, d_scores, inputs.queries().slot());
      exchange.release_as_warp();
      await<0>(d_keys);
      inputs.queries().release_as_warp();
      inputs.end_step();
    }
    store_key_gradient<T, false>(arguments, tile, warp * kFragmentRows, d_keys);
  });
}

}  // namespace fullwarp::attn::hopper
