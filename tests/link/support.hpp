#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <string>
#include <string_view>

#include "fullwarp/link/channel.hpp"
#include "support/expect.hpp"

namespace fullwarp::link {

using namespace std::chrono_literals;

/// For waits that should end long before.
inline constexpr std::chrono::seconds kAmple{20};
inline constexpr DType kInt32 = DType::int32;

inline std::string fresh_name() {
  static int count = 0;
  return "test-" + std::to_string(::getpid()) + "-" + std::to_string(++count);
}

inline Bytes bytes_in(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string text_in(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline std::span<int> ints_of(const Tensor& tensor) {
  return {static_cast<int*>(tensor.data), tensor.bytes() / sizeof(int)};
}

/// A message whose one tensor, "x", holds `value` throughout.
inline void publish_filled(Publisher& publisher, int value, std::int64_t count = 256,
                           Timeout timeout = kAmple) {
  const Tensor tensor = publisher.borrow(kInt32, {count}, nullptr, timeout);
  std::ranges::fill(ints_of(tensor), value);
  publisher.publish(std::array{NamedTensor{"x", tensor}}, {}, nullptr, timeout);
}

/// That value; -1 if the tensor is torn.
inline int value_of(const Message& message) {
  const std::span<int> values = ints_of(message.at("x"));
  return std::ranges::count(values, values.front()) == std::ssize(values) ? values.front() : -1;
}

inline Message next_of(Reader& reader, Stream stream = nullptr) {
  return reader.receive(stream, kAmple).value_or(Message{});
}

}  // namespace fullwarp::link
