#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <random>

#include "base/child_process.hpp"
#include "base/interrupt.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/stream.hpp"
#include "fullwarp/link/batcher.hpp"
#include "fullwarp/link/channel.hpp"
#include "link/command/bench_rounds.hpp"
#include "tensor/layout.hpp"

namespace fullwarp::link {
namespace {

constexpr std::chrono::seconds kBenchTimeout{60};

/// A channel whose reader is another process.
class ChannelWithReader {
 public:
  ChannelWithReader(const BenchPlan& plan, ChannelOptions options)
      : name_(fmt::format("bench-{}-{:x}", ::getpid(), std::random_device()())),
        publisher_(name_, with_reader_check(std::move(options))) {
    std::vector<std::string> command = plan.reader_command;
    command.push_back(name_);
    reader_.emplace(ChildOptions{.words = command, .descriptors = {-1, -1, STDERR_FILENO}});
  }
  ChannelWithReader(const ChannelWithReader&) = delete;
  ChannelWithReader& operator=(const ChannelWithReader&) = delete;

  ~ChannelWithReader() { reader_.reset(); }

  [[nodiscard]] Publisher& wait_for_reader() {
    publisher_.wait_for_readers(1, kBenchTimeout);
    return publisher_;
  }

 private:
  ChannelOptions with_reader_check(ChannelOptions options) {
    options.on_wait = [this] {
      stop_if_interrupted();
      if (reader_ && reader_->try_wait()) throw Error("the reading process has ended");
    };
    return options;
  }

  std::string name_;
  std::optional<ChildProcess> reader_;
  Publisher publisher_;
};

void synchronize_device([[maybe_unused]] Device device) {
  if constexpr (gpu::kBuiltWithCuda) {
    if (!device.is_cuda()) return;
    const gpu::DeviceScope scope(device.index);
    gpu::synchronize(nullptr);
  }
}

}  // namespace

void bench_batching(const BenchPlan& plan, Recorder& recorder) {
  ChannelWithReader channel(plan, {});
  Publisher& publisher = channel.wait_for_reader();
  const std::vector<std::byte> message(plan.message_bytes, std::byte{1});
  const auto send = [&](Bytes frame) { publisher.publish({}, frame, nullptr, kBenchTimeout); };
  const auto until_taken = [&](auto send_one, auto finish) {
    return time_of(plan.messages, send_one) + time_of(1, [&] {
             finish();
             publisher.flush(kBenchTimeout);
           });
  };
  Batcher batcher(send, {.count = static_cast<std::size_t>(plan.batch), .bytes = SIZE_MAX});
  std::vector<std::byte> frame(kFrameHeaderBytes + message.size());
  const auto batched = [&] {
    return until_taken([&] { batcher.add(1, message); }, [&] { batcher.flush(); });
  };
  const auto singly = [&] {
    return until_taken([&] { send({frame.data(), pack(1, message, frame)}); }, [] {});
  };
  time_against_baselines(fmt::format("send {} bytes, in batches of {}", plan.message_bytes, plan.batch),
                         plan.messages, batched, {{"unbatched sends", singly}}, plan, recorder);
}

void bench_handoff(const BenchPlan& plan, std::size_t bytes, bool shared_writes, Recorder& recorder) {
  // The baseline holds two tensors at once.
  const std::size_t room = 2 * (bytes + kKiB);
  ChannelWithReader channel(
      plan,
      {.device = plan.device, .initial_bytes = room, .max_bytes = room, .shared_writes = shared_writes});
  Publisher& publisher = channel.wait_for_reader();
  const DType type = DType::uint8;
  const Extents shape{static_cast<std::int64_t>(bytes)};
  // About a gigabyte of copying a round.
  const auto count = static_cast<std::int64_t>(std::clamp<std::size_t>(kGiB / bytes, 4, 200));
  const auto ours = [&] {
    return time_of(count, [&] {
      publisher.publish(std::array{NamedTensor{"x", publisher.borrow(type, shape, nullptr, kBenchTimeout)}},
                        {}, nullptr, kBenchTimeout);
      publisher.flush(kBenchTimeout);
    });
  };
  const auto copy = [&] {
    const Tensor from = publisher.borrow(type, shape, nullptr, kBenchTimeout);
    const Tensor to = publisher.borrow(type, shape, nullptr, kBenchTimeout);
    return time_of(count, [&] {
      copy_dense(from.view(), to.data, to.device, nullptr);
      synchronize_device(plan.device);
    });
  };
  const std::string name = shared_writes ? fmt::format("hand over {} with shared writes", format_bytes(bytes))
                                         : fmt::format("hand off {} and get it back", format_bytes(bytes));
  time_against_baselines(name, count, ours, {{plan.device.is_cuda() ? "one cudaMemcpy" : "one memcpy", copy}},
                         plan, recorder);
}

void read_until_closed(const std::string& channel) {
  Reader reader(channel, kBenchTimeout);
  while (const std::optional<Message> message = reader.receive()) {
    if (message->bytes.empty()) continue;
    // A real reader would check and split them. The type is peeked at, since `unpack` and then `unbatch`
    // would take a batch's checksum twice.
    constexpr std::size_t kTypeOffset = 6;
    std::uint16_t type = 0;
    std::memcpy(&type, message->bytes.data() + kTypeOffset, sizeof type);
    do_not_optimize(type == kBatchFrame ? unbatch(message->bytes).back().payload.data()
                                        : unpack(message->bytes).payload.data());
  }
}

}  // namespace fullwarp::link
