#include <algorithm>

#include "attention/cuda/backward/kernels.hpp"
#include "attention/cuda/backward/score_gradient.cuh"
#include "attention/cuda/backward/store_gradient.cuh"
#include "attention/cuda/backward/tile_table.hpp"
#include "attention/cuda/instantiate.cuh"
#include "kernels/async_copy.cuh"
#include "kernels/mma.cuh"
#include "kernels/turn_counter.cuh"

namespace fullwarp::attn::mma {

using namespace kernels;

/// What the warps need to know of a step. One warp works out many at once, which spares each the arithmetic.
struct alignas(16) StepPlace {
  /// Of the queries, and of the gradient of their output.
  const void* rows[2];
  /// In the scratch.
  int index;
  int first_row;
  int head;
  int turn;
};

/// How a block uses its threads and shared memory. A warp has 16 keys, whose values stay in its registers.
/// With the widest heads it has only half of their columns, and adds its scores to those of the other half's
/// warp.
template <class T, class Choice>
struct MmaBackwardLayout {
  static constexpr int kDim = Choice::kTile.dim;
  static constexpr int kKeys = Choice::kTile.keys;
  static constexpr int kQueries = Choice::kTile.queries;
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * kWarpThreads;
  static constexpr int kKeyWarps = kKeys / kFragmentRows;
  static constexpr int kWarpColumns = kDim * kKeyWarps / kWarps;
  /// Of a step's dQ, a warp has one slab and so many columns.
  static constexpr int kSumColumns = 32;
  static_assert(kQueries / kSlabRows * kDim / kSumColumns == kWarps);

  using Keys = SharedTile<T, kKeys, kDim>;
  using Rows = SharedTile<T, kQueries, kDim>;
  /// dS, transposed, of two steps side by side.
  using Scores = SharedTile<T, kKeys, std::max(64, 2 * kQueries)>;
  static constexpr int kStatisticsBytes = kQueries / kSlabRows * sizeof(SlabStatistics);

  static constexpr int kScores = Keys::kBytes;
  static constexpr int kRows = kScores + Scores::kBytes;
  static constexpr int kExchange = kRows + 4 * Rows::kBytes;
  static constexpr int kStatistics =
      kExchange + (kWarpColumns < kDim ? 2 * kWarps * Accumulator<kQueries>::kBytes : 0);
  static constexpr int kTile = kStatistics + 2 * kStatisticsBytes;
  static constexpr int kPlaces = kTile + SharedValue<KeyTile>::kBytes;
  static constexpr int kPlaceCount = 2 * kWarpThreads;
  static constexpr int kSharedBytes = kPlaces + kPlaceCount * sizeof(StepPlace);
  static_assert(kSharedBytes <= 99 * 1024, "capabilities 8.6, 8.9 and 12.0 give a block no more");

  static __device__ __forceinline__ SharedAddress at(int offset) { return dynamic_shared_memory() + offset; }
  static __device__ __forceinline__ Keys keys() { return {at(0)}; }
  static __device__ __forceinline__ Scores scores() { return {at(kScores)}; }
  /// The queries of a step, or the gradient of their output.
  static __device__ __forceinline__ Rows rows(int step, bool is_gradient) {
    return {at(kRows + ((step & 1) * 2 + (is_gradient ? 1 : 0)) * Rows::kBytes)};
  }
  static __device__ __forceinline__ SharedAddress statistics(int step) {
    return at(kStatistics + (step & 1) * kStatisticsBytes);
  }
  static __device__ __forceinline__ KeyTile& tile() { return *shared_pointer<KeyTile>(at(kTile)); }
  static __device__ __forceinline__ StepPlace& place(int step) {
    return shared_pointer<StepPlace>(at(kPlaces))[step & (kPlaceCount - 1)];
  }
};

template <class Layout>
__device__ __forceinline__ void place_steps(const BackwardArguments& arguments, int first) {
  const KeyTile& tile = Layout::tile();
  const int done = first + lane_index();
  if (done >= tile.steps) return;
  const QueryStep step = arguments.step(tile, done, Layout::kQueries);
  const RowIndex row = tile.sequence.query_row(step.head, step.first_row);
  using Element = const std::uint16_t;
  Layout::place(done) = {
      {arguments.problem.forward.q.row<Element>(row), arguments.problem.d_out.row<Element>(row)},
      arguments.scratch.index(step.head, step.slab),
      step.first_row,
      step.head,
      arguments.turn(tile, step, Layout::kKeys, Layout::kQueries)};
}

/// One block of keys. A step's part of dQ is computed during the next step, so that one barrier a step is
/// enough.
template <class T, class Layout>
class KeyBlock {
 public:
  __device__ __forceinline__ explicit KeyBlock(const BackwardArguments& arguments) : arguments_(arguments) {}

  __device__ __forceinline__ void run() {
    const int steps = uniform(tile().steps);
    d_keys_[0].clear();
    d_values_[0].clear();
    if (steps > 0) load_keys_and_first_step();
    for (int done = 0; done <= steps; ++done) {
      await_loads();
      if (done + 1 < steps) load_step(done + 1);
      // Each of these waits for memory, so each has its own warp, and comes before that warp's additions.
      if (threadIdx.x == 0 && done >= 2) finish_turn(done - 2);
      const int turn = threadIdx.x == kWarpThreads && done < steps ? Layout::place(done).turn : 0;
      const bool has_turn = turn == 0 || turns(done).is_at(turn);
      if (done > 0) add_query_gradient(done - 1);
      if (done == steps) break;
      if (warp_ == 2 && done % kWarpThreads == kWarpThreads / 2)
        place_steps<Layout>(arguments_, done + kWarpThreads / 2);
      compute_step(done);
      if (!has_turn) turns(done).wait_for(turn);
    }
    __syncthreads();
    if (threadIdx.x == 0 && steps > 0) finish_turn(steps - 1);
    store_key_gradient<T, true>(arguments_, tile(), first_key(), first_column(), d_values_[0]);
    store_key_gradient<T, false>(arguments_, tile(), first_key(), first_column(), d_keys_[0]);
  }

 private:
  static constexpr int kQueries = Layout::kQueries;
  static constexpr int kColumns = Layout::kWarpColumns;

  static __device__ __forceinline__ const KeyTile& tile() { return Layout::tile(); }
  [[nodiscard]] __device__ __forceinline__ int first_key() const {
    return warp_ % Layout::kKeyWarps * kFragmentRows;
  }
  [[nodiscard]] __device__ __forceinline__ int part() const {
    return kColumns < Layout::kDim ? warp_ / Layout::kKeyWarps : 0;
  }
  [[nodiscard]] __device__ __forceinline__ int first_column() const { return part() * kColumns; }

  __device__ __forceinline__ void load_keys_and_first_step() {
    const Problem& problem = arguments_.problem.forward;
    const RowIndex first = tile().sequence.key_row(tile().kv_head, tile().first_key);
    const int rows = tile().sequence.keys - tile().first_key;
    load_async<Layout::kThreads>(Layout::keys(), problem.k.row<const T>(first), problem.k.row_stride, rows,
                                 problem.dim);
    load_step(0);
    load_rows(values_, problem.v.row<const T>(first) + first_key() * problem.v.row_stride + first_column(),
              problem.v.row_stride, rows - first_key(), problem.value_dim - first_column());
  }

  /// Half of the warps load the queries, and half the gradient.
  __device__ __forceinline__ void load_step(int done) const {
    const Problem& problem = arguments_.problem.forward;
    const StepPlace& step = Layout::place(done);
    const int rows = queries_ - step.first_row;
    const bool is_gradient = warp_ >= Layout::kWarps / 2;
    const InputOperand& from = is_gradient ? arguments_.problem.d_out : problem.q;
    load_async<Layout::kThreads / 2>(Layout::rows(done, is_gradient),
                                     static_cast<const T*>(step.rows[is_gradient ? 1 : 0]), from.row_stride,
                                     rows, is_gradient ? problem.value_dim : problem.dim);

    const int offset = (Layout::kThreads - 1 - static_cast<int>(threadIdx.x)) * kChunkBytes;
    if (offset >= Layout::kStatisticsBytes) return;
    const SlabStatistics* statistics = arguments_.scratch.statistics + step.index;
    copy_chunk_async(Layout::statistics(done) + offset, reinterpret_cast<const char*>(statistics) + offset,
                     offset / static_cast<int>(sizeof(SlabStatistics)) * kSlabRows < rows);
  }

  __device__ __forceinline__ void compute_step(int done) {
    const auto queries = Layout::rows(done, false).template columns<kColumns>(part());
    const auto gradients = Layout::rows(done, true).template columns<kColumns>(part());
    const auto* statistics = shared_pointer<const SlabStatistics>(Layout::statistics(done));
    const int first_row = Layout::place(done).first_row;
    Accumulator<kQueries> scores[1];
    Accumulator<kQueries> d_weights;
    multiply(scores, Layout::keys().template columns<kColumns>(part()), first_key(), queries);
    load_minus_delta(d_weights, statistics);
    if (part() > 0) d_weights.clear();
    add_product(d_weights, values_, gradients);
    if constexpr (kColumns < Layout::kDim) add_other_half(scores[0], d_weights);

    LeftOperand<T, kQueries> weights[1];
    LeftOperand<T, kQueries> d_scores[1];
    with_cap(arguments_, [&](auto capped) {
      begin_weights<capped.value>(scores[0], arguments_, LogSums(statistics));
      finish_weights_and_gradient<capped.value>(weights[0], d_scores[0], scores[0], d_weights, arguments_,
                                                statistics);
    });
    mask_queries<kQueries>(arguments_.problem.forward, tile(), unmasked_, first_key(), first_row, weights[0],
                           d_scores[0]);
    if (part() == 0) store_words(Layout::scores(), first_key(), (done & 1) * kQueries, d_scores[0]);
    accumulate(d_values_, weights, gradients);
    accumulate(d_keys_, d_scores, queries);
  }

  __device__ __forceinline__ void add_other_half(Accumulator<kQueries>& scores,
                                                 Accumulator<kQueries>& d_weights) const {
    const auto slot = [](int warp, int index) {
      return shared_pointer<float4>(
          Layout::at(Layout::kExchange + (2 * warp + index) * Accumulator<kQueries>::kBytes));
    };
    scores.store_to(slot(warp_, 0));
    d_weights.store_to(slot(warp_, 1));
    asm volatile("bar.sync %0, %1;" ::"r"(1 + warp_ % Layout::kKeyWarps), "n"(2 * kWarpThreads) : "memory");
    Accumulator<kQueries> other;
    other.load_from(slot(warp_ ^ Layout::kKeyWarps, 0));
    scores.add(other);
    other.load_from(slot(warp_ ^ Layout::kKeyWarps, 1));
    d_weights.add(other);
  }

  [[nodiscard]] __device__ __forceinline__ TurnCounter turns(int done) const {
    return {arguments_.scratch.turns + 2 * Layout::place(done).index};
  }

  __device__ __forceinline__ void finish_turn(int done) const {
    if (done < passing_steps_) turns(done).finish(Layout::place(done).turn);
  }

  /// It is this block's turn. The first block stores its part, and the last writes the result.
  __device__ __forceinline__ void add_query_gradient(int done) const {
    constexpr int kSumColumns = Layout::kSumColumns;
    constexpr int kSlabWarps = Layout::kDim / kSumColumns;
    const BackwardProblem& problem = arguments_.problem;
    const StepPlace step = Layout::place(done);
    const int row = warp_ / kSlabWarps * kSlabRows;
    const int column = warp_ % kSlabWarps * kSumColumns;
    Accumulator<kSumColumns> total;
    multiply_transposed(total, Layout::scores(), (done & 1) * kQueries + row, Layout::keys(), column);
    const int rows = queries_ - step.first_row - row;
    if (rows <= 0) return;

    float* sums = arguments_.scratch.sums + std::int64_t{step.index} * kSlabRows * Layout::kDim +
                  warp_ * kSlabRows * kSumColumns + lane_index();
    const auto for_each_sum = [&](auto use) {
#pragma unroll
      for (int i = 0; i < total.kSize; ++i) use(sums + i * kWarpThreads, total.values[i]);
    };
    if (done >= passing_steps_) {
      if (step.turn > 0) for_each_sum([](const float* sum, float& own) { own += __ldcg(sum); });
      store_rows(problem.d_q.row<T>(tile().sequence.query_row(step.head, step.first_row + row)) + column,
                 problem.d_q.row_stride, rows, problem.forward.dim - column, total,
                 problem.forward.transform.scale());
    } else if (step.turn == 0) {
      for_each_sum([](float* sum, float own) { __stcg(sum, own); });
    } else {
      // Unlike a load and a store, it does not wait.
      for_each_sum([](float* sum, float own) {
        asm volatile("red.global.add.f32 [%0], %1;" ::"l"(sum), "f"(own) : "memory");
      });
    }
  }

  const BackwardArguments& arguments_;
  int warp_ = warp_index();
  int queries_ = uniform(tile().sequence.queries);
  int passing_steps_ = uniform(tile().passing_steps);
  IndexRange unmasked_{uniform(tile().unmasked_queries.first), uniform(tile().unmasked_queries.end)};
  LeftOperand<T, kColumns> values_;
  Accumulator<kColumns> d_keys_[1];
  Accumulator<kColumns> d_values_[1];
};

/// A block takes its number from a counter, since the GPU may start blocks in any order.
template <class T, class Layout>
__global__ void __launch_bounds__(Layout::kThreads, 1)
    backward_kernel(const __grid_constant__ BackwardArguments arguments) {
  if (threadIdx.x == 0) {
    const int number = atomicAdd(&arguments.work.totals->claimed, 1);
    if (!arguments.locate(number, Layout::kKeys, Layout::kQueries, Layout::tile())) Layout::tile().steps = -1;
  }
  __syncwarp();
  if (threadIdx.x < kWarpThreads) place_steps<Layout>(arguments, 0);
  __syncthreads();
  if (Layout::tile().steps >= 0) KeyBlock<T, Layout>(arguments).run();
}

}  // namespace fullwarp::attn::mma

fullwarp::gpu::Kernel fullwarp::attn::mma_backward_kernel(std::size_t shape_index, DType dtype) {
  return instantiate<kBackwardTable, KernelFamily::mma>(
      shape_index, dtype, []<class T, class Choice>(T, Choice) {
        using Layout = mma::MmaBackwardLayout<T, Choice>;
        return gpu::Kernel{.function = reinterpret_cast<const void*>(&mma::backward_kernel<T, Layout>),
                           .threads = Layout::kThreads,
                           .shared_bytes = Layout::kSharedBytes};
      });
}
