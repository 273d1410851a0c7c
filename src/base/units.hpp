#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace fullwarp {

using Seconds = std::chrono::duration<double>;
using Milliseconds = std::chrono::duration<double, std::milli>;

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;
inline constexpr std::size_t kGiB = 1024 * kMiB;

[[nodiscard]] constexpr double to_mib(std::size_t bytes) { return static_cast<double>(bytes) / kMiB; }

/// CLOCK_MONOTONIC, which every process on the machine shares.
[[nodiscard]] inline double monotonic_seconds() {
  return Seconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// "10s", "1.5m", "250 ms". The unit is required. Throws `InvalidInput`.
[[nodiscard]] Seconds parse_duration(std::string_view text);

/// A whole number such as "4096", or "4k" for the same. Throws `InvalidInput`.
[[nodiscard]] std::int64_t parse_count(std::string_view text);

/// "4GiB", "512 MB". The unit is required. Throws `InvalidInput`.
[[nodiscard]] std::size_t parse_bytes(std::string_view text);

/// A fraction, from "2%", "2" or "0.5 %". Throws `InvalidInput`, also for a bare "0.05", which may mean 5%.
[[nodiscard]] double parse_percent(std::string_view text);

/// "79.6 GiB"
[[nodiscard]] std::string format_bytes(std::size_t bytes);

/// "10.2 µs"
[[nodiscard]] std::string format_duration(Seconds duration);

/// Three significant digits, but every digit before the point: "0.0123", "12.3", "1234".
[[nodiscard]] std::string format_figure(double value);

[[nodiscard]] inline std::int64_t monotonic_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace fullwarp
