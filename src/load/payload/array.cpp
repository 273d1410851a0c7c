#include "load/payload/array.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/arithmetic.hpp"
#include "base/names.hpp"
#include "device/cpu/half.hpp"

namespace fullwarp::load {
namespace {

/// In the order of `Element`.
constexpr auto kElements = std::to_array<ElementInfo>({
    {Element::boolean, 1, "bool", "b1", "BOOL", "BOOL", "DT_BOOL", 10},
    {Element::u8, 1, "uint8", "u1", "U8", "UINT8", "DT_UINT8", 4},
    {Element::u16, 2, "uint16", "u2", "U16", "UINT16", "DT_UINT16", 17},
    {Element::u32, 4, "uint32", "u4", "U32", "UINT32", "DT_UINT32", 22},
    {Element::u64, 8, "uint64", "u8", "U64", "UINT64", "DT_UINT64", 23},
    {Element::i8, 1, "int8", "i1", "I8", "INT8", "DT_INT8", 6},
    {Element::i16, 2, "int16", "i2", "I16", "INT16", "DT_INT16", 5},
    {Element::i32, 4, "int32", "i4", "I32", "INT32", "DT_INT32", 3},
    {Element::i64, 8, "int64", "i8", "I64", "INT64", "DT_INT64", 9},
    {Element::fp16, 2, "fp16", "f2", "F16", "FP16", "DT_HALF", 19},
    {Element::bf16, 2, "bf16", "", "BF16", "BF16", "DT_BFLOAT16", 14},
    {Element::fp32, 4, "fp32", "f4", "F32", "FP32", "DT_FLOAT", 1},
    {Element::fp64, 8, "fp64", "f8", "F64", "FP64", "DT_DOUBLE", 2},
    {Element::bytes, 0, "bytes", "", "", "BYTES", "DT_STRING", 7},
});

/// Calls `visit` with a value of the type that holds the element's bits.
template <class Visit>
auto with_storage(Element element, Visit visit) {
  switch (element) {
    case Element::boolean:
    case Element::u8: return visit(std::uint8_t{});
    case Element::fp16:
    case Element::bf16:
    case Element::u16: return visit(std::uint16_t{});
    case Element::u32: return visit(std::uint32_t{});
    case Element::u64: return visit(std::uint64_t{});
    case Element::i8: return visit(std::int8_t{});
    case Element::i16: return visit(std::int16_t{});
    case Element::i32: return visit(std::int32_t{});
    case Element::i64: return visit(std::int64_t{});
    case Element::fp32: return visit(float{});
    case Element::fp64: return visit(double{});
    case Element::bytes: break;
  }
  throw InvalidInput("numbers cannot be sent as `bytes`");
}

template <class Value>
Value stored_at(const std::string& data, std::size_t index) {
  Value value{};
  std::memcpy(&value, data.data() + index * sizeof value, sizeof value);
  return value;
}

template <class Value>
void append_number(Value value, std::string& json) {
  if constexpr (std::is_floating_point_v<Value>) {
    // Not JSON, but what TF Serving and Python read.
    if (!std::isfinite(value)) {
      json += value < 0 ? "-" : "";
      json += std::isnan(value) ? "NaN" : "Infinity";
      return;
    }
  }
  std::array<char, 32> digits{};
  json.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
}

}  // namespace

std::span<const ElementInfo> element_infos() { return kElements; }
const ElementInfo& info_of(Element element) { return kElements[static_cast<std::size_t>(element)]; }
bool is_float(Element element) { return element >= Element::fp16 && element <= Element::fp64; }

std::optional<Element> find_element(std::string_view ElementInfo::* spelling, std::string_view name) {
  const auto* found = std::ranges::find(kElements, name, spelling);
  return found == kElements.end() || name.empty() ? std::nullopt : std::optional(found->element);
}

Element parse_element(std::string_view text) {
  std::vector<Named<Element>> names;
  names.reserve(3 * kElements.size());
  for (const auto spelling : {&ElementInfo::name, &ElementInfo::tensorflow}) {
    for (const ElementInfo& info : kElements) names.push_back({info.*spelling, info.element});
  }
  names.insert(names.end(), {{"float16", Element::fp16},
                             {"half", Element::fp16},
                             {"bfloat16", Element::bf16},
                             {"float32", Element::fp32},
                             {"float", Element::fp32},
                             {"float64", Element::fp64},
                             {"double", Element::fp64},
                             {"string", Element::bytes},
                             {"jpeg", Element::bytes}});
  return value_in(names, "dtype", text);
}

std::string describe_dims(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

std::size_t count_of(const Dims& dims) {
  std::size_t count = 1;
  for (const std::int64_t size : dims) count = checked_bytes({static_cast<std::int64_t>(count), size});
  return count;
}

Array Array::zeros(std::string name, Element element, Dims dims) {
  const std::size_t bytes = checked_bytes(
      {static_cast<std::int64_t>(count_of(dims)), static_cast<std::int64_t>(info_of(element).size)});
  return {std::move(name), element, std::move(dims), std::string(bytes, '\0')};
}

double Array::at(std::size_t index) const {
  if (element == Element::fp16) return cpu::from_fp16(stored_at<std::uint16_t>(data, index));
  if (element == Element::bf16) return cpu::from_bf16(stored_at<std::uint16_t>(data, index));
  return with_storage(element,
                      [&]<class Value>(Value) { return static_cast<double>(stored_at<Value>(data, index)); });
}

void Array::set(std::size_t index, double value) {
  const auto store = [&](auto bits) { std::memcpy(data.data() + index * sizeof bits, &bits, sizeof bits); };
  const auto refuse = [&] {
    throw InvalidInput(fmt::format("{} cannot hold the value {}", info_of(element).name, value));
  };
  if (element == Element::fp16 || element == Element::bf16) {
    store(element == Element::fp16 ? cpu::to_fp16(static_cast<float>(value))
                                   : cpu::to_bf16(static_cast<float>(value)));
  } else {
    with_storage(element, [&]<class Value>(Value) {
      if constexpr (std::is_integral_v<Value>) {
        const double end =
            element == Element::boolean ? 2 : static_cast<double>(std::numeric_limits<Value>::max()) + 1;
        if (value != std::trunc(value) || value < static_cast<double>(std::numeric_limits<Value>::min()) ||
            value >= end)
          refuse();
      }
      store(static_cast<Value>(value));
    });
  }
  if (is_float(element) && std::isfinite(value) && !std::isfinite(at(index))) refuse();
}

Array Array::as(Element other) const {
  if (other == element) return *this;
  Array converted = zeros(name, other, dims);
  const auto is_wide = [](Element type) { return type == Element::i64 || type == Element::u64; };
  for (std::size_t i = 0, count = count_of(dims); i < count; ++i) {
    // A double would round an id over 2^53. Below 2^63, both types have the same bits.
    if (is_wide(element) && is_wide(other) && stored_at<std::int64_t>(data, i) >= 0) {
      constexpr std::size_t kSize = sizeof(std::int64_t);
      std::memcpy(&converted.data[i * kSize], &data[i * kSize], kSize);
    } else {
      converted.set(i, at(i));
    }
  }
  return converted;
}

void Array::append_json(std::size_t index, std::string& json) const {
  if (element == Element::boolean) {
    json += data[index] == 0 ? "false" : "true";
  } else if (element == Element::fp16 || element == Element::bf16) {
    append_number(static_cast<float>(at(index)), json);
  } else {
    with_storage(element, [&]<class Value>(Value) { append_number(stored_at<Value>(data, index), json); });
  }
}

std::string Array::describe() const {
  return fmt::format("{}{}{} {}", name, name.empty() ? "" : " ", info_of(element).name, describe_dims(dims));
}

}  // namespace fullwarp::load
