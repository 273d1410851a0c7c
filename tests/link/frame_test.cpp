#include <rapidcheck.h>

#include <numeric>
#include <thread>

#include "base/descriptor.hpp"
#include "link/channel/manifest.hpp"
#include "link/support.hpp"

namespace fullwarp::link {
namespace {

template <class Work>
std::optional<FrameError::Kind> kind_of(Work work) {
  try {
    static_cast<void>(work());
  } catch (const FrameError& error) {
    return error.kind();
  }
  return std::nullopt;
}

std::vector<int> row_major(const Tensor& tensor) {
  std::vector<int> values(tensor.bytes() / sizeof(int));
  const Extents strides = tensor.view().strides;
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::int64_t offset = 0;
    auto rest = static_cast<std::int64_t>(i);
    for (std::size_t axis = strides.size(); axis-- > 0; rest /= tensor.shape[axis])
      offset += rest % tensor.shape[axis] * strides[axis];
    values[i] = static_cast<const int*>(tensor.data)[offset];
  }
  return values;
}

TEST(Frame, EveryCutIsTruncatedAndEveryFlippedBitIsCaught) {
  std::vector<std::byte> frame(kFrameHeaderBytes + 11);
  ASSERT_EQ(pack(7, std::array{bytes_in("hello "), Bytes(), bytes_in("world")}, frame), frame.size());
  EXPECT_EQ(text_in(unpack(frame).payload), "hello world");
  EXPECT_EQ(unpack(frame).payload.data(), &frame[kFrameHeaderBytes]);
  for (std::size_t size = 0; size < frame.size(); ++size)
    EXPECT_EQ(kind_of([&] { return unpack(Bytes(frame).first(size)); }), FrameError::Kind::truncated);
  for (std::size_t bit = 0; bit < 8 * frame.size(); ++bit) {
    std::vector<std::byte> damaged = frame;
    damaged[bit / 8] ^= std::byte{1} << bit % 8;
    EXPECT_EQ(kind_of([&] { return unpack(damaged); }),
              bit < 32 ? FrameError::Kind::not_a_frame : FrameError::Kind::bad_checksum);
  }
  EXPECT_EQ(kind_of([&] { return deserialize(frame); }), FrameError::Kind::wrong_type);
  EXPECT_THAT(message_of([&] { return pack(7, bytes_in("twelve bytes"), frame); }),
              HasSubstr("takes 44 bytes"));
}

TEST(Frame, AGatherToAPipeGivesTheSameBytes) {
  const std::string text(301, 'x');
  const std::vector<Bytes> parts(3000, bytes_in(text));
  std::vector<std::byte> packed(kFrameHeaderBytes + 903'000);
  pack(1, parts, packed);
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  const Descriptor in(ends[0]);
  const std::jthread writer([&] { write_frame(Descriptor(ends[1]).get(), 1, parts); });
  std::vector<std::byte> piped(packed.size());
  for (std::size_t got = 0; got < piped.size();)
    got += static_cast<std::size_t>(::read(in.get(), &piped[got], piped.size() - got));
  EXPECT_TRUE(piped == packed);
  EXPECT_EQ(frame_size(Bytes(piped).first(kFrameHeaderBytes)), packed.size());
}

TEST(TensorFrame, AnyViewComesBackWithItsValues) {
  std::vector<int> memory(1001);
  std::iota(memory.begin(), memory.end(), 0);
  EXPECT_TRUE(rc::check([&] {
    const std::size_t rank = *rc::gen::inRange<std::size_t>(0, 5);
    const auto extents = [&](int low, int high) {
      return Extents(*rc::gen::container<std::vector<std::int64_t>>(
          rank, rc::gen::resize(100, rc::gen::inRange<std::int64_t>(low, high))));
    };
    const Tensor tensor{&memory[500], kInt32, {}, extents(0, 5), extents(-3, 7)};
    std::vector<std::byte> frame(serialized_size(tensor));
    serialize(tensor, frame);
    RC_ASSERT(deserialize(frame).shape == tensor.shape);
    RC_ASSERT(row_major(deserialize(frame)) == row_major(tensor));
  }));
  const Tensor transposed{memory.data(), kInt32, {}, {3, 2}, {1, 3}};
  std::vector<std::byte> frame(serialized_size(transposed));
  serialize(transposed, frame);
  EXPECT_EQ(deserialize(frame).strides, transposed.strides);
}

TEST(LinkTensor, ItsViewHasItsStridesOrPackedOnes) {
  std::array<int, 6> memory{};
  const TensorView packed =
      Tensor{.data = memory.data(), .type = ElementType::named("int32"), .shape = {2, 3}}.view();
  EXPECT_EQ(packed.dtype, DType::int32);
  EXPECT_EQ(packed.strides, Extents({3, 1}));
  EXPECT_EQ((Tensor{memory.data(), kInt32, {}, {2, 3}, {1, 2}}.view().strides), Extents({1, 2}));
}

TEST(Manifest, ATensorOutsideThePoolIsRefused) {
  std::vector<int> memory(300);
  auto* pool = reinterpret_cast<std::byte*>(&memory[100]);
  const auto outcome = [&](std::ptrdiff_t offset, const Extents& shape, const Extents& strides) {
    const std::array tensors{NamedTensor{"x", {pool + offset, kInt32, {}, shape, strides}}};
    std::vector<std::byte> manifest(manifest_size(tensors, {}));
    write_manifest(tensors, {}, pool, manifest.data());
    Message message;
    return kind_of([&] { read_manifest(manifest, {pool, {}, 400}, message); });
  };
  EXPECT_EQ(outcome(0, {100}, {1}), std::nullopt);
  EXPECT_EQ(outcome(396, {100}, {-1}), std::nullopt);
  for (const auto& [offset, shape, strides] :
       std::vector<std::tuple<int, Extents, Extents>>{{4, {100}, {1}},
                                                      {392, {100}, {-1}},
                                                      {-4, {1}, {1}},
                                                      {2, {1}, {1}},
                                                      {0, {-1}, {1}},
                                                      {0, {5}, {INT64_MAX / 2 + 1}},
                                                      {0, {1LL << 32, 1LL << 32}, {0, 0}}})
    EXPECT_EQ(outcome(offset, shape, strides), FrameError::Kind::malformed);
}

}  // namespace
}  // namespace fullwarp::link
