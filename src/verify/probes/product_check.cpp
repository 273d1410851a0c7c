#include "verify/probes/product_check.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "device/cpu/half.hpp"

namespace fullwarp::verify {
namespace {

using gpu::Format;

template <class Value>
Value stored_at(const std::byte* bytes) {
  Value value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

double from_e4m3(std::uint8_t bits) {
  const int exponent = (bits >> 3) & 0xf;
  const int fraction = bits & 7;
  const double size = exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10);
  return (bits & 0x80) != 0 ? -size : size;
}

double operand_at(Format format, const std::byte* bytes) {
  switch (format) {
    case Format::fp16: return cpu::from_fp16(stored_at<std::uint16_t>(bytes));
    case Format::bf16: return cpu::from_bf16(stored_at<std::uint16_t>(bytes));
    case Format::int8: return stored_at<std::int8_t>(bytes);
    case Format::fp8: return from_e4m3(stored_at<std::uint8_t>(bytes));
    default: return stored_at<float>(bytes);
  }
}

/// In deviations of a result. Each is several times the format's rounding of a result that lies far out.
double tolerance_of(Format format) {
  switch (format) {
    case Format::int8: return 0;
    case Format::fp32: return 1e-4;
    case Format::tf32:
    case Format::fp16: return 1e-2;
    default: return 6e-2;
  }
}

}  // namespace

std::optional<std::string> check_dot_product(Format format, std::span<const std::byte> left,
                                             std::span<const std::byte> right,
                                             std::span<const std::byte> result) {
  const std::size_t step = gpu::operand_bytes(format);
  double exact = 0;
  double terms = 0;
  for (std::size_t at = 0; at < left.size(); at += step, ++terms)
    exact += operand_at(format, &left[at]) * operand_at(format, &right[at]);
  const double given = format == Format::int8
                           ? stored_at<std::int32_t>(result.data())
                           : operand_at(format == Format::fp8 ? Format::bf16 : format, result.data());
  if (std::abs(given - exact) <= tolerance_of(format) * std::sqrt(terms)) return std::nullopt;
  return fmt::format("an element is {:g}, and should be {:g}", given, exact);
}

}  // namespace fullwarp::verify
