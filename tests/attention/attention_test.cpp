// What every back end must get right, on every device.
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>

#include "attention/sweep/backend.hpp"
#include "support/attention_fixture.hpp"
#include "support/expect.hpp"
#include "support/gpu.hpp"
#include "tensor/dtype.hpp"

namespace fullwarp::attn {
namespace {

using ::testing::Each;

struct Target {
  Device device;
  AttentionBackend backend;
  DType dtype;
};

class Attention : public ::testing::TestWithParam<Target> {
 protected:
  void SetUp() override {
    if (GetParam().device.is_cuda()) {
      FULLWARP_NEEDS_GPU();
      if (GetParam().backend != AttentionBackend::math && gpu::properties(0).capability.major < 8) {
        GTEST_SKIP() << "flash needs capability 8.0";
      }
    }
    active_ = std::make_unique<measure::ActiveDevice>(GetParam().device);
  }

  static DType dtype() { return GetParam().dtype; }
  static Case with_dtype(Case shape) {
    shape.dtype = dtype();
    return shape;
  }
  [[nodiscard]] const measure::ActiveDevice& active() const { return *active_; }

  [[nodiscard]] Result run(const Case& shape, const Inputs& inputs, int threads = 0) const {
    const PlacedCase placed(shape, inputs, active());
    AttentionOptions options = placed.options(GetParam().backend);
    options.threads = threads;
    placed.call(options);
    return placed.result();
  }

  void check(const Case& shape, const Inputs& inputs, int threads = 0) const {
    SCOPED_TRACE(describe(shape) + " scale " + std::to_string(shape.effective_scale()));
    expect_matches(run(shape, inputs, threads), reference_attention(shape, inputs));
  }

  void check(const Case& shape, int threads = 0) const {
    check(with_dtype(shape), random_inputs(with_dtype(shape), 7), threads);
  }

  /// Q is 0, so every visible key weighs the same; value `i` is `i + 1` in every column.
  [[nodiscard]] Result run_on_counting_values(std::int64_t queries, std::int64_t keys, Causal causal) const {
    const Case shape =
        with_dtype({.heads = 1, .kv_heads = 1, .queries = queries, .keys = keys, .dim = 8, .causal = causal});
    return run(shape, {tensor_of(dtype(), shape.query_shape(), [](auto, auto) { return 0.0F; }),
                       tensor_of(dtype(), shape.key_shape(), [](auto, auto) { return 1.0F; }),
                       tensor_of(dtype(), shape.key_shape(),
                                 [](auto row, auto) { return static_cast<float>(row + 1); })});
  }

 private:
  std::unique_ptr<measure::ActiveDevice> active_;
};

TEST_P(Attention, OneQuerySeesTheWholeCacheOnlyWhenAlignedBottomRight) {
  EXPECT_THAT(run_on_counting_values(1, 4, Causal::bottom_right).out, Each(2.5F));
  EXPECT_THAT(run_on_counting_values(1, 4, Causal::top_left).out, Each(1.0F));
}

TEST_P(Attention, RowsThatSeeNoKeyAreExactlyZero) {
  const Result result = run_on_counting_values(5, 2, Causal::bottom_right);
  constexpr std::array kRows{0.0F, 0.0F, 0.0F, 1.0F, 1.5F};
  for (std::size_t i = 0; i < result.out.size(); ++i) EXPECT_EQ(result.out[i], kRows.at(i / 8));
  EXPECT_THAT(result.log_sum_exp, ElementsAre(-INFINITY, -INFINITY, -INFINITY, ::testing::FloatNear(0, 1e-6F),
                                              ::testing::FloatNear(std::log(2.0F), 1e-6F)));
}

TEST_P(Attention, NoKeysAtAllGiveZeros) {
  const Result result = run_on_counting_values(3, 0, Causal::none);
  EXPECT_EQ(result.out, std::vector(24, 0.0F));
  EXPECT_EQ(result.log_sum_exp, std::vector(3, -INFINITY));
}

TEST_P(Attention, MatchesFloat64OnRandomShapes) {
  std::mt19937 random(dtype().code + dtype().bits + 100 * static_cast<unsigned>(GetParam().backend));
  const auto pick = [&](std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(random() % (most - least + 1));
  };
  const bool gpu = GetParam().device.is_cuda();
  const auto length = [&] { return pick(0, 3) == 0 ? pick(1, 9) : pick(10, gpu ? 700 : 220); };
  for (int trial = 0; trial < (gpu ? 60 : 24); ++trial) {
    Case shape{.batch = pick(1, 2), .kv_heads = pick(1, 2), .queries = length(), .keys = length()};
    shape.heads = shape.kv_heads * pick(1, 3);
    shape.dim = pick(0, 1) == 0 ? 64 << pick(0, 2) : 8 * pick(1, 32);
    shape.causal = static_cast<Causal>(pick(0, 2));
    shape.layout = static_cast<Layout>(pick(0, 1));
    check(shape);
  }
}

TEST_P(Attention, EveryMultipleOfEightIsARightHeadSize) {
  for (int dim = 8; dim <= 256; dim += 8)
    check(
        {.heads = 1, .kv_heads = 1, .queries = 67, .keys = 131, .dim = dim, .causal = Causal::bottom_right});
}

TEST_P(Attention, FewQueriesAgainstManyKeysAreSplitAndMerged) {
  constexpr int kMoreThreadsThanTasks = 7;
  check({.heads = 1, .kv_heads = 1, .queries = 1, .keys = 40000, .dim = 8, .causal = Causal::none},
        kMoreThreadsThanTasks);
  check({.heads = 4, .kv_heads = 1, .queries = 1, .keys = 5000, .causal = Causal::bottom_right},
        kMoreThreadsThanTasks);
  check({.heads = 2, .kv_heads = 2, .queries = 5, .keys = 4099, .dim = 72, .causal = Causal::bottom_right},
        kMoreThreadsThanTasks);
}

TEST_P(Attention, TallTasksOfManyHeadsAreRight) {
  check({.batch = 2, .heads = 6, .kv_heads = 3, .queries = 530, .keys = 300, .dim = 16}, 1);
}

TEST_P(Attention, AnyScaleIsRight) {
  for (const float scale : {1.0F, 0.01F, 0.0F, -0.3F})
    check({.heads = 2, .kv_heads = 2, .queries = 150, .keys = 300, .scale = scale});
}

TEST_P(Attention, AMaximumThatKeepsRisingOrFallingIsTracked) {
  const Case shape = with_dtype(
      {.heads = 1, .kv_heads = 1, .queries = 70, .keys = 900, .dim = 8, .causal = Causal::none, .scale = 1});
  Inputs inputs = random_inputs(shape, 1);
  inputs.q = tensor_of(dtype(), shape.query_shape(), [](auto row, auto column) {
    return column == 0 ? static_cast<float>(row - 35) / 128 : 0;
  });
  inputs.k = tensor_of(dtype(), shape.key_shape(), [](auto row, auto) { return static_cast<float>(row); });
  check(shape, inputs);
}

TEST_P(Attention, HugeScoresPickTheirKeyAndDoNotOverflow) {
  const Case shape =
      with_dtype({.heads = 1, .kv_heads = 1, .queries = 3, .keys = 300, .causal = Causal::none});
  for (const float sign : {1.0F, -1.0F}) {
    const Result result =
        run(shape, {tensor_of(dtype(), shape.query_shape(), [](auto, auto) { return 30000.0F; }),
                    tensor_of(dtype(), shape.key_shape(),
                              [&](auto row, auto) { return sign * 20000 + (row == 77 ? 5000.0F : 0); }),
                    tensor_of(dtype(), shape.key_shape(),
                              [](auto row, auto) { return static_cast<float>(row % 100); })});
    EXPECT_THAT(result.out, Each(77.0F));
  }
}

TEST_P(Attention, HugeScoresThatTieAcrossSplitKeysShareTheWeight) {
  const Case shape =
      with_dtype({.heads = 1, .kv_heads = 1, .queries = 1, .keys = 16384, .causal = Causal::none});
  // Three of the four lie in the first part, and only the last has a value.
  const auto key = [](std::int64_t row, std::int64_t) { return row < 3 || row == 16383 ? 2048.0F : 0.0F; };
  const Inputs inputs{
      tensor_of(dtype(), shape.query_shape(), [](auto, auto) { return 2048.0F; }),
      tensor_of(dtype(), shape.key_shape(), key),
      tensor_of(dtype(), shape.key_shape(), [](auto row, auto) { return row == 16383 ? 1.0F : 0.0F; })};
  EXPECT_THAT(run(shape, inputs, 4).out, Each(0.25F));
}

TEST_P(Attention, NanInAQueryShowsInItsRowAlone) {
  const Case shape =
      with_dtype({.heads = 1, .kv_heads = 1, .queries = 20, .keys = 200, .dim = 8, .causal = Causal::none});
  Inputs inputs = random_inputs(shape, 1);
  inputs.q = tensor_of(dtype(), shape.query_shape(), [](auto row, auto) { return row == 3 ? NAN : 1; });
  const Result result = run(shape, inputs);
  for (std::size_t i = 0; i < result.out.size(); ++i) EXPECT_EQ(std::isnan(result.out[i]), i / 8 == 3) << i;
}

TEST_P(Attention, KeysThatNoQuerySeesMayHoldAnything) {
  const Case shape = with_dtype(
      {.heads = 1, .kv_heads = 1, .queries = 100, .keys = 256, .dim = 8, .causal = Causal::top_left});
  if (GetParam().backend == AttentionBackend::math)
    GTEST_SKIP() << "the plain formula multiplies every value";
  Inputs inputs = random_inputs(shape, 1);
  inputs.v = tensor_of(dtype(), inputs.v.view().shape, [](auto row, auto) { return row < 100 ? 1 : NAN; });
  EXPECT_THAT(run(shape, inputs).out, testing::Each(testing::FloatNear(1, 0.01)));
}

TEST_P(Attention, ARerunGivesTheSameBits) {
  for (const Case& plain :
       {Case{.batch = 2, .heads = 4, .kv_heads = 2, .queries = 333, .keys = 333},
        Case{.heads = 1, .kv_heads = 1, .queries = 1025, .keys = 4097},
        Case{.heads = 4, .kv_heads = 1, .queries = 1, .keys = 9000, .causal = Causal::none}}) {
    const Case shape = with_dtype(plain);
    const Inputs inputs = random_inputs(shape, 3);
    EXPECT_EQ(run(shape, inputs, 3).out, run(shape, inputs, 3).out);
  }
}

TEST_P(Attention, AStrideOfZeroSharesOneBatchOfKeys) {
  const Case shape = with_dtype({.batch = 3, .heads = 2, .kv_heads = 2, .queries = 40, .keys = 140});
  Inputs inputs = random_inputs(shape, 5);
  const auto first_batch_only = [](const OwnedTensor& tensor) {
    ConstTensorView view = tensor.view();
    view.strides[0] = 0;
    return view;
  };
  const PlacedCase placed(shape, inputs, active());
  attention(placed.inputs.q.view(), first_batch_only(placed.inputs.k), first_batch_only(placed.inputs.v),
            placed.out.view(), placed.options(GetParam().backend));
  inputs.k = to_host(first_batch_only(inputs.k), dtype());
  inputs.v = to_host(first_batch_only(inputs.v), dtype());
  expect_matches(placed.result(), reference_attention(shape, inputs));
}

/// Address space that costs no memory until it is touched.
class SparseAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, Stream /*stream*/) override {
    void* block =
        ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (block == MAP_FAILED) throw OutOfMemory("no address space");
    return block;
  }
  void deallocate(void* block, std::size_t bytes, Stream /*stream*/) noexcept override {
    ::munmap(block, bytes);
  }
};

void copy_row_by_row(const TensorView& from, const TensorView& to, Stream stream) {
  const Extents& shape = from.shape;
  for (std::int64_t index = 0; index < shape[0] * shape[1] * shape[2]; ++index) {
    const auto row_of = [&](const TensorView& tensor) {
      const std::int64_t offset = index / shape[2] / shape[1] * tensor.strides[0] +
                                  index / shape[2] % shape[1] * tensor.strides[1] +
                                  index % shape[2] * tensor.strides[2];
      return TensorView(static_cast<std::byte*>(tensor.data) + offset * size_of(tensor.dtype), tensor.dtype,
                        tensor.device, {shape[3]});
    };
    copy_tensor(row_of(from), row_of(to), stream);
  }
}

TEST_P(Attention, OffsetsPastTwoToThe31GiveTheSameBitsAsPackedTensors) {
  constexpr std::int64_t kFar = (std::int64_t{1} << 31) + 4096;
  constexpr std::int64_t kRows = 33;
  constexpr std::int64_t kDim = 64;
  // The four tensors interleave, so that they share one block.
  constexpr std::int64_t kRow = 4 * kDim;
  const Case shape = with_dtype({.batch = 2, .heads = 2, .kv_heads = 2, .queries = kRows, .keys = kRows});
  const Inputs inputs = random_inputs(shape, 9);
  const Result packed = run(shape, inputs);

  SparseAllocator sparse;
  const Device device = GetParam().device;
  const Allocation block(device.is_cuda() ? allocator_for(device) : sparse,
                         (kFar + 4 * kRows * kRow) * size_of(dtype()));
  for (const Extents& strides : {Extents{kFar, kRows * kRow, kRow, 1}, Extents{kRows * kRow, kFar, kRow, 1},
                                 Extents{2 * kRow, kRow, kFar / (kRows - 1), 1}}) {
    const auto view = [&](std::int64_t which) {
      return TensorView(block.data<std::byte>() + which * kDim * size_of(dtype()), dtype(), device,
                        shape.query_shape(), strides);
    };
    copy_row_by_row(inputs.q.view(), view(0), active().stream());
    copy_row_by_row(inputs.k.view(), view(1), active().stream());
    copy_row_by_row(inputs.v.view(), view(2), active().stream());
    attention(view(0), view(1), view(2), view(3),
              {.causal = shape.causal, .backend = GetParam().backend, .stream = active().stream()});
    const OwnedTensor out(DType::fp32, shape.query_shape());
    copy_row_by_row(view(3), out.view(), active().stream());
    EXPECT_TRUE(std::ranges::equal(out.floats(), packed.out));
  }
}

std::vector<Target> targets(Device device, std::initializer_list<AttentionBackend> backends) {
  std::vector<Target> all;
  for (const AttentionBackend backend : backends) {
    for (const DType dtype : {DType::fp16, DType::bf16, DType::fp32}) {
      if (dtype != DType::fp32 || !device.is_cuda() || backend == AttentionBackend::math)
        all.push_back({device, backend, dtype});
    }
  }
  return all;
}

std::string target_name(const ::testing::TestParamInfo<Target>& info) {
  std::string name = name_of(info.param.backend) + "_" + fullwarp::name_of(info.param.dtype);
  std::ranges::replace(name, '-', '_');
  return name;
}

using enum AttentionBackend;
INSTANTIATE_TEST_SUITE_P(Cpu, Attention, ::testing::ValuesIn(targets(Device::cpu(), {flash, math})),
                         target_name);
INSTANTIATE_TEST_SUITE_P(Gpu, Attention,
                         ::testing::ValuesIn(targets(Device::cuda(), {flash, flash_mma, math})), target_name);

}  // namespace
}  // namespace fullwarp::attn
