#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

namespace fullwarp::jobs {

/// What is known of one kernel in one shape.
struct KernelProfile {
  std::uint64_t key = 0;
  double seconds = 0, waves = 0;
};

/// It is never stored: the runner and the agent come from one build.
[[nodiscard]] inline std::uint64_t kernel_key(std::string_view name, std::int64_t blocks,
                                              std::int64_t threads) {
  constexpr std::uint64_t kOddMixer = 0x9E3779B97F4A7C15;
  // A block has at most 1,024 threads, which take 11 bits.
  const auto shape = static_cast<std::uint64_t>(blocks) << 11U | static_cast<std::uint64_t>(threads);
  return std::hash<std::string_view>()(name) ^ shape * kOddMixer;
}

/// `profiles` is sorted by key. Null if it lacks the kernel.
[[nodiscard]] inline const KernelProfile* find_kernel_profile(std::span<const KernelProfile> profiles,
                                                              std::uint64_t key) {
  const auto found = std::ranges::lower_bound(profiles, key, {}, &KernelProfile::key);
  return found != profiles.end() && found->key == key ? &*found : nullptr;
}

}  // namespace fullwarp::jobs
