#pragma once

#include <array>
#include <optional>
#include <string>

// How the nvml*.cpp files reach the library. The little of its C interface that we call is declared where
// it is used, since some toolkits lack nvml.h.
namespace fullwarp::gpu::nvml {

inline constexpr int kSuccess = 0;
inline constexpr int kNotSupported = 3;
inline constexpr int kInsufficientSize = 7;
inline constexpr int kUnavailable = -1;

struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> bus_id;
};

/// Null without the library, or in a version that lacks the function.
[[nodiscard]] void* function_named(const char* name);

/// The library's own words for a status.
[[nodiscard]] std::string status_text(int status);

template <class... Arguments>
int call(const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<int (*)(Arguments...)>(function_named(name));
  return function == nullptr ? kUnavailable : function(arguments...);
}

template <class Value, class... Selectors>
std::optional<Value> query(void* card, const char* name, Selectors... selectors) {
  Value value{};
  if (card == nullptr || call(name, card, selectors..., &value) != kSuccess) return std::nullopt;
  return value;
}

template <class... Selectors>
std::optional<std::string> query_text(const char* name, Selectors... selectors) {
  std::array<char, 128> text{};
  if (call(name, selectors..., text.data(), static_cast<unsigned>(text.size() - 1)) != kSuccess)
    return std::nullopt;
  return text.data();
}

template <class Count>
std::optional<double> from_thousandths(std::optional<Count> value) {
  return value ? std::optional(static_cast<double>(*value) / 1000) : std::nullopt;
}

}  // namespace fullwarp::gpu::nvml
