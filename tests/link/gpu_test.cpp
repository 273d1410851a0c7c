#include "support/gpu.hpp"

#include <thread>

#include "base/units.hpp"
#include "device/gpu/memory.hpp"
#include "device/gpu/ordering.hpp"
#include "device/gpu/stream.hpp"
#include "device/gpu/timing_kernels.hpp"
#include "link/support.hpp"

namespace fullwarp::link {
namespace {

/// Queues a kernel that does nothing for so long.
void delay(Stream stream, std::chrono::nanoseconds time) {
  static auto* const never_opened =
      new (gpu::pinned_allocator().allocate(sizeof(gpu::GateFlags), nullptr)) gpu::GateFlags;
  gpu::launch(gpu::gate_kernel(), 1, stream, never_opened, static_cast<std::uint64_t>(time.count()));
}

int first_byte_of(const void* memory, Stream stream) {
  std::uint8_t byte = 0;
  gpu::copy_async(&byte, memory, 1, stream);
  gpu::synchronize(stream);
  return byte;
}

TEST(GpuPool, GrownAndFreedOnTwoStreamsItGivesOneBlockAfterTheirWork) {
  FULLWARP_NEEDS_GPU();
  Pool pool({Device::cuda(), 256 * kMiB, kGiB});
  std::array streams{gpu::make_stream(), gpu::make_stream(), gpu::make_stream()};
  std::vector<Block> blocks;
  blocks.reserve(16);
  for (std::size_t i = 0; i < 16; ++i) blocks.push_back(pool.allocate(64 * kMiB, streams[i % 2].get()));
  gpu::fill_async(blocks[0].data(), 0, 1, streams[0].get());
  for (std::size_t i = 0; i < 2; ++i) delay(streams[i].get(), 200ms);
  for (std::size_t i = 0; i < 16; ++i)
    gpu::fill_async(blocks[i].data(), 1, blocks[i].size(), streams[i % 2].get());
  blocks.clear();
  streams[1].reset();

  Block whole = pool.allocate(kGiB, streams[2].get());
  gpu::fill_async(whole.data(), 2, kGiB, streams[2].get());
  std::this_thread::sleep_for(400ms);
  for (std::size_t i = 0; i < 16; ++i)
    EXPECT_EQ(first_byte_of(static_cast<char*>(whole.data()) + i * 64 * kMiB, streams[2].get()), 2);
  whole.reset();
  EXPECT_EQ(pool.trim(), kGiB);
}

TEST(GpuPool, RefusesDuringACaptureAndLeavesItUsable) {
  FULLWARP_NEEDS_GPU();
  Pool pool({Device::cuda(), 2 * kMiB});
  const gpu::OwnedStream stream = gpu::make_stream();
  const Block before = pool.allocate(1, stream.get());
  const gpu::Graph graph(stream.get(), [&] {
    EXPECT_THAT(message_of<Unsupported>([&] { return pool.allocate(1, stream.get()); }),
                HasSubstr("being captured"));
    gpu::fill_async(before.data(), 9, 1, stream.get());
  });
  graph.launch(stream.get());
  EXPECT_EQ(first_byte_of(before.data(), stream.get()), 9);
}

TEST(GpuPool, PinnedMemoryComesBackOnlyAfterItsCopy) {
  FULLWARP_NEEDS_GPU();
  Pool pinned({.max_bytes = kMiB, .pinned = true});
  const gpu::OwnedStream stream = gpu::make_stream();
  const Block target = Pool({Device::cuda(), kMiB}).allocate(kMiB, stream.get());
  static_cast<void>(pinned.allocate(1));
  Block source = pinned.allocate(kMiB, stream.get());
  *static_cast<char*>(source.data()) = 5;
  delay(stream.get(), 100ms);
  gpu::copy_async(target.data(), source.data(), kMiB, stream.get());
  EXPECT_FALSE(gpu::is_idle(0, stream.get()));
  source.reset();
  *static_cast<char*>(pinned.allocate(kMiB, stream.get()).data()) = 6;
  EXPECT_EQ(first_byte_of(target.data(), stream.get()), 5);
}

TEST(GpuChannel, APinnedSourceMayBeRefilledOncePublished) {
  FULLWARP_NEEDS_GPU();
  const std::string name = fresh_name();
  Publisher publisher(name, {.device = Device::cuda()});
  Reader reader(name, kAmple);
  const gpu::OwnedStream stream = gpu::make_stream();
  const Tensor source = Pool({.max_bytes = kMiB, .pinned = true}).empty(kInt32, {1 << 18});
  ints_of(source)[0] = 5;
  delay(stream.get(), 100ms);
  publisher.publish(std::array{NamedTensor{"x", source}}, {}, stream.get());
  ints_of(source)[0] = 6;
  EXPECT_EQ(first_byte_of(next_of(reader).at("x").data, stream.get()), 5);
}

TEST(GpuChannel, EachHolderKeepsItsOwnValuesOnAnyStream) {
  FULLWARP_NEEDS_GPU();
  const std::string name = fresh_name();
  Publisher publisher(name, {.device = Device::cuda(), .max_bytes = 2 * kMiB});
  Reader first(name, kAmple);
  Reader second(name, kAmple);
  const std::array streams{gpu::make_stream(), gpu::make_stream(), gpu::make_stream()};
  Stream writing = streams[0].get();
  Stream publishing = streams[1].get();
  Stream reading = streams[2].get();
  const Tensor own = publisher.borrow({1, 8}, {2 * kMiB}, writing);
  for (std::uint8_t value = 1; value < 4; ++value) {
    delay(writing, 20ms);
    gpu::fill_async(own.data, value, own.bytes(), writing);
    delay(publishing, 50ms);
    publisher.publish(std::array{NamedTensor{"x", own}}, {}, publishing, kAmple);
    gpu::fill_async(own.data, 100, own.bytes(), writing);
    const Tensor written = next_of(first, reading).at("x");
    gpu::fill_async(written.data, 200, written.bytes(), reading);
    EXPECT_EQ(first_byte_of(written.data, reading), 200);
    EXPECT_EQ(first_byte_of(next_of(second, reading).at("x").data, reading), value);
    EXPECT_EQ(first_byte_of(own.data, writing), 100);
  }
}

TEST(GpuPool, MoreThanTheCardHasIsAnError) {
  FULLWARP_NEEDS_GPU();
  EXPECT_THAT(
      message_of<OutOfMemory>([] { return Pool({Device::cuda(), 2 * gpu::properties(0).memory_bytes}); }),
      HasSubstr("cannot make a pool"));
}

TEST(GpuChannel, AMessageWaitsForItsWriterAndItsSlotForADelayedReader) {
  FULLWARP_NEEDS_GPU();
  const std::string name = fresh_name();
  Publisher publisher(name, {.device = Device::cuda(), .max_bytes = 2 * kMiB});
  Reader quick(name, kAmple);
  Reader slow(name, kAmple);
  const std::array streams{gpu::make_stream(), gpu::make_stream(), gpu::make_stream()};
  const auto send = [&](std::uint8_t value, std::chrono::nanoseconds after) {
    const Tensor tensor = publisher.borrow({1, 8}, {2 * kMiB}, streams[0].get(), kAmple);
    delay(streams[0].get(), after);
    gpu::fill_async(tensor.data, value, tensor.bytes(), streams[0].get());
    publisher.publish(std::array{NamedTensor{"x", tensor}}, {}, streams[0].get(), kAmple);
  };
  const Block copy = Pool({Device::cuda(), kMiB}).allocate(1, streams[2].get());

  send(1, 100ms);
  EXPECT_EQ(first_byte_of(next_of(quick, streams[1].get()).at("x").data, streams[1].get()), 1);
  delay(streams[2].get(), 200ms);
  gpu::copy_async(copy.data(), next_of(slow, streams[2].get()).at("x").data, 1, streams[2].get());
  send(2, 0ms);
  EXPECT_EQ(first_byte_of(copy.data(), streams[2].get()), 1);
  EXPECT_EQ(first_byte_of(next_of(quick, streams[1].get()).at("x").data, streams[1].get()), 2);
}

}  // namespace
}  // namespace fullwarp::link
