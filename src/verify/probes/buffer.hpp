#pragma once

#include <cstddef>
#include <cstdint>

#include "base/allocation.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/launch.hpp"
#include "device/gpu/stream.hpp"
#include "verify/probes/pattern.hpp"
#include "verify/results/records.hpp"

namespace fullwarp::verify {

/// Memory that can be filled with a pattern and checked where it lies. Each call waits for its own work.
class PatternBuffer {
 public:
  [[nodiscard]] static PatternBuffer on_gpu(int device, std::size_t bytes);
  [[nodiscard]] static PatternBuffer on_host(std::size_t bytes, bool pinned);

  [[nodiscard]] void* data() const { return memory_.data(); }
  [[nodiscard]] std::size_t bytes() const { return memory_.bytes(); }

  void fill(const Pattern& pattern) const;
  [[nodiscard]] Mismatches check(const Pattern& pattern) const;
  /// On a GPU only.
  [[nodiscard]] std::uint64_t checksum() const;

  /// Runs one of kernels.hpp over `count` elements, with the data and the count as its first arguments.
  template <class... Arguments>
  void run(const gpu::Kernel& kernel, std::uint64_t count, const Arguments&... arguments) const {
    const gpu::DeviceScope scope(device_.index);
    constexpr std::int64_t kBlocksForEachSm = 4;
    gpu::launch(kernel, kBlocksForEachSm * gpu::properties(device_.index).multiprocessors, nullptr, data(),
                count, arguments...);
    gpu::synchronize(nullptr);
  }

 private:
  PatternBuffer(Device device, Allocation memory) : device_(device), memory_(std::move(memory)) {}

  [[nodiscard]] std::uint64_t words() const { return bytes() / sizeof(std::uint32_t); }

  template <class Result, class... Arguments>
  [[nodiscard]] Result reduce(const gpu::Kernel& kernel, Result start, const Arguments&... arguments) const;

  Device device_;
  Allocation memory_;
};

/// Sets the probe's `data_ok`, and where it went wrong. An earlier mismatch is kept.
void note_mismatches(const Mismatches& mismatches, records::Probe& probe);

/// Waits for the copy. `from` may be on any device.
void read_back(void* to, const void* from, std::size_t bytes);

}  // namespace fullwarp::verify
