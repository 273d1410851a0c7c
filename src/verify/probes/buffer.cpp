#include "verify/probes/buffer.hpp"

#include <fmt/core.h>

#include "device/cpu/memory.hpp"
#include "device/gpu/memory.hpp"
#include "verify/probes/kernels.hpp"

namespace fullwarp::verify {

PatternBuffer PatternBuffer::on_gpu(int device, std::size_t bytes) {
  return {Device::cuda(device), Allocation(gpu::direct_allocator(device), bytes)};
}

PatternBuffer PatternBuffer::on_host(std::size_t bytes, bool pinned) {
  return {Device::cpu(), Allocation(pinned ? gpu::pinned_allocator() : cpu::host_allocator(), bytes)};
}

void PatternBuffer::fill(const Pattern& pattern) const {
  if (device_.is_cuda()) {
    run(fill_kernel(), words(), pattern);
    return;
  }
  auto* word = memory_.data<std::uint32_t>();
  for (std::uint64_t i = 0, count = words(); i < count; ++i) word[i] = pattern.word(i);
}

template <class Result, class... Arguments>
Result PatternBuffer::reduce(const gpu::Kernel& kernel, Result start, const Arguments&... arguments) const {
  const gpu::DeviceScope scope(device_.index);
  const Allocation result(gpu::direct_allocator(device_.index), sizeof start);
  gpu::copy_async(result.data(), &start, sizeof start, nullptr);
  run(kernel, words(), arguments..., result.data());
  read_back(&start, result.data(), sizeof start);
  return start;
}

Mismatches PatternBuffer::check(const Pattern& pattern) const {
  if (device_.is_cuda()) return reduce(check_kernel(), Mismatches(), pattern);
  Mismatches mismatches;
  const auto* word = memory_.data<std::uint32_t>();
  for (std::uint64_t i = 0, count = words(); i < count; ++i) {
    const std::uint32_t difference = word[i] ^ pattern.word(i);
    if (difference != 0 && mismatches.words++ == 0) mismatches.first_byte = first_wrong_byte(i, difference);
  }
  return mismatches;
}

std::uint64_t PatternBuffer::checksum() const { return reduce(checksum_kernel(), 0ULL); }

void note_mismatches(const Mismatches& mismatches, records::Probe& probe) {
  if (probe.data_ok == false) return;
  probe.data_ok = mismatches.words == 0;
  if (mismatches.words == 0) return;
  probe.first_bad_byte = static_cast<std::int64_t>(mismatches.first_byte);
  probe.data_error =
      fmt::format("{} wrong 32-bit word{}", mismatches.words, mismatches.words == 1 ? "" : "s");
}

void read_back(void* to, const void* from, std::size_t bytes) {
  gpu::copy_async(to, from, bytes, nullptr);
  gpu::synchronize(nullptr);
}

}  // namespace fullwarp::verify
