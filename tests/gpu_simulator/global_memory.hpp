#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

namespace fullwarp::simulator {

/// All ones are NaN in every floating-point format.
constexpr std::byte kFreshByte{0xff};

/// The device's allocations. Their addresses are the host's own.
class GlobalMemory {
 public:
  static constexpr std::size_t kCapacity = std::size_t{16} << 30;

  /// Null if it does not fit.
  std::byte* allocate(std::size_t bytes);
  /// False if no allocation starts there.
  bool free(const void* start);
  /// Throws a `Fault` unless all the bytes lie in one live allocation.
  std::byte* at(std::uint64_t address, std::size_t bytes);
  [[nodiscard]] bool contains(const void* pointer) const;
  [[nodiscard]] std::size_t free_bytes() const { return kCapacity - used_; }

 private:
  [[nodiscard]] std::span<std::byte> last_starting_by(std::uint64_t address) const;

  std::map<std::uint64_t, std::span<std::byte>> allocations_;
  std::span<std::byte> last_used_;
  std::size_t used_ = 0;
};

GlobalMemory& global_memory();

}  // namespace fullwarp::simulator
