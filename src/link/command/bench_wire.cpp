#include <fmt/core.h>

#include <cstring>
#include <random>

#include "base/arithmetic.hpp"
#include "device/cpu/memory.hpp"
#include "fullwarp/link/frame.hpp"
#include "link/command/bench_rounds.hpp"
#include "link/wire/checksum.hpp"

namespace fullwarp::link {
namespace {

/// Aligned, resident and random.
class RandomBuffer {
 public:
  explicit RandomBuffer(std::size_t bytes)
      : bytes_(static_cast<std::byte*>(cpu::host_allocator().allocate(bytes, nullptr)), bytes) {
    std::minstd_rand random(static_cast<std::uint32_t>(bytes));
    for (std::byte& byte : bytes_) byte = static_cast<std::byte>(random());
  }
  RandomBuffer(const RandomBuffer&) = delete;
  RandomBuffer& operator=(const RandomBuffer&) = delete;
  ~RandomBuffer() { cpu::host_allocator().deallocate(bytes_.data(), bytes_.size(), nullptr); }

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

std::vector<TimedBaseline> copy_baselines(std::int64_t count, Bytes from, std::span<std::byte> to) {
  const auto copy = [=] { do_not_optimize(std::memcpy(to.data(), from.data(), from.size())); };
  const auto copy_and_check = [=] {
    copy();
    const std::uint64_t sum = checksum(from);
    do_not_optimize(&sum);
  };
  return {{"memcpy", [=] { return time_of(count, copy); }},
          {"memcpy and checksum", [=] { return time_of(count, copy_and_check); }}};
}

}  // namespace

void bench_packing(const BenchPlan& plan, Recorder& recorder) {
  const RandomBuffer payload(plan.pack_bytes);
  const RandomBuffer frame(kFrameHeaderBytes + plan.pack_bytes);
  const RandomBuffer copy(plan.pack_bytes);
  const std::vector<TimedBaseline> baselines = copy_baselines(plan.packs, payload.bytes(), copy.bytes());
  time_against_baselines(
      fmt::format("pack {} bytes", plan.pack_bytes), plan.packs,
      [&] { return time_of(plan.packs, [&] { pack(1, payload.bytes(), frame.bytes()); }); }, baselines, plan,
      recorder);
  time_against_baselines(
      fmt::format("unpack {} bytes", plan.pack_bytes), plan.packs,
      [&] { return time_of(plan.packs, [&] { do_not_optimize(unpack(frame.bytes()).payload.data()); }); },
      {baselines.front()}, plan, recorder);
}

void bench_serialization(const BenchPlan& plan, Recorder& recorder) {
  const RandomBuffer values(checked_bytes({plan.rows, plan.columns, sizeof(float)}));
  const Tensor tensor{.data = values.bytes().data(), .shape = {plan.rows, plan.columns}};
  const RandomBuffer frame(serialized_size(tensor));
  const auto ours = [&] { return time_of(plan.serializations, [&] { serialize(tensor, frame.bytes()); }); };
  time_against_baselines(fmt::format("serialise {}×{} fp32", plan.rows, plan.columns), plan.serializations,
                         ours, copy_baselines(plan.serializations, values.bytes(), frame.bytes()), plan,
                         recorder);
}

}  // namespace fullwarp::link
