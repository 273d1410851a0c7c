#include <fmt/core.h>

#include <cstring>
#include <random>

#include "base/arithmetic.hpp"
#include "device/cpu/memory.hpp"
#include "fullwarp/link/frame.hpp"
#include "link/command/contest.hpp"
#include "link/wire/checksum.hpp"

namespace fullwarp::link {
namespace {

/// Aligned, resident and random.
class Scratch {
 public:
  explicit Scratch(std::size_t bytes)
      : bytes_(static_cast<std::byte*>(cpu::host_allocator().allocate(bytes, nullptr)), bytes) {
    std::minstd_rand random(static_cast<std::uint32_t>(bytes));
    for (std::byte& byte : bytes_) byte = static_cast<std::byte>(random());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { cpu::host_allocator().deallocate(bytes_.data(), bytes_.size(), nullptr); }

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

std::vector<Baseline> copy_baselines(std::int64_t count, Bytes from, std::span<std::byte> to) {
  const auto copy = [=] { keep(std::memcpy(to.data(), from.data(), from.size())); };
  const auto copy_and_check = [=] {
    copy();
    const std::uint64_t sum = checksum(from);
    keep(&sum);
  };
  return {{"memcpy", [=] { return time_of(count, copy); }},
          {"memcpy and checksum", [=] { return time_of(count, copy_and_check); }}};
}

}  // namespace

void bench_packing(const BenchPlan& plan, Recorder& recorder) {
  const Scratch payload(plan.pack_bytes);
  const Scratch frame(kFrameHeaderBytes + plan.pack_bytes);
  const Scratch copy(plan.pack_bytes);
  const std::vector<Baseline> baselines = copy_baselines(plan.packs, payload.bytes(), copy.bytes());
  run_contest(
      fmt::format("pack {} bytes", plan.pack_bytes), plan.packs,
      [&] { return time_of(plan.packs, [&] { pack(1, payload.bytes(), frame.bytes()); }); }, baselines, plan,
      recorder);
  run_contest(
      fmt::format("unpack {} bytes", plan.pack_bytes), plan.packs,
      [&] { return time_of(plan.packs, [&] { keep(unpack(frame.bytes()).payload.data()); }); },
      {baselines.front()}, plan, recorder);
}

void bench_serialization(const BenchPlan& plan, Recorder& recorder) {
  const Scratch values(checked_bytes({plan.rows, plan.columns, sizeof(float)}));
  const Tensor tensor{.data = values.bytes().data(), .shape = {plan.rows, plan.columns}};
  const Scratch frame(serialized_size(tensor));
  const auto ours = [&] { return time_of(plan.serializations, [&] { serialize(tensor, frame.bytes()); }); };
  run_contest(fmt::format("serialise {}×{} fp32", plan.rows, plan.columns), plan.serializations, ours,
              copy_baselines(plan.serializations, values.bytes(), frame.bytes()), plan, recorder);
}

}  // namespace fullwarp::link
