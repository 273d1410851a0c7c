#include "load/payload/array.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/arithmetic.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "device/cpu/half.hpp"
#include "tensor/dtype.hpp"
#include "tensor/safetensors.hpp"

namespace fullwarp::load {
namespace {

constexpr auto kElements = std::to_array<ElementInfo>({
    {DType::boolean, "BOOL", "DT_BOOL", 10},
    {DType::uint8, "UINT8", "DT_UINT8", 4},
    {DType::uint16, "UINT16", "DT_UINT16", 17},
    {DType::uint32, "UINT32", "DT_UINT32", 22},
    {DType::uint64, "UINT64", "DT_UINT64", 23},
    {DType::int8, "INT8", "DT_INT8", 6},
    {DType::int16, "INT16", "DT_INT16", 5},
    {DType::int32, "INT32", "DT_INT32", 3},
    {DType::int64, "INT64", "DT_INT64", 9},
    {DType::fp16, "FP16", "DT_HALF", 19},
    {DType::bf16, "BF16", "DT_BFLOAT16", 14},
    {DType::fp32, "FP32", "DT_FLOAT", 1},
    {DType::fp64, "FP64", "DT_DOUBLE", 2},
    {kByteStrings, "BYTES", "DT_STRING", 7},
});

bool is_16_bit_float(DType element) { return element == DType::fp16 || element == DType::bf16; }

/// Calls `visit` with a value of the type that holds the element's bits.
template <class Visit>
auto with_storage(DType element, Visit visit) {
  if (element == DType::fp32) return visit(float{});
  if (element == DType::fp64) return visit(double{});
  if (element == DType::uint8 || element == DType::boolean) return visit(std::uint8_t{});
  if (element == DType::uint16 || is_16_bit_float(element)) return visit(std::uint16_t{});
  if (element == DType::uint32) return visit(std::uint32_t{});
  if (element == DType::uint64) return visit(std::uint64_t{});
  if (element == DType::int8) return visit(std::int8_t{});
  if (element == DType::int16) return visit(std::int16_t{});
  if (element == DType::int32) return visit(std::int32_t{});
  if (element == DType::int64) return visit(std::int64_t{});
  throw InvalidInput(fmt::format("numbers cannot be sent as `{}`", element_name(element)));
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

const ElementInfo& info_of(DType element) {
  const auto* found = std::ranges::find(kElements, element, &ElementInfo::element);
  if (found == kElements.end()) throw InvalidInput(name_of(element) + " cannot be sent");
  return *found;
}

std::string element_name(DType element) { return element == kByteStrings ? "bytes" : name_of(element); }
bool is_float(DType element) { return is_compute_type(element) || element == DType::fp64; }

std::optional<DType> find_element(std::string_view ElementInfo::* spelling, std::string_view name) {
  const auto* found = std::ranges::find(kElements, name, spelling);
  return found == kElements.end() ? std::nullopt : std::optional(found->element);
}

DType parse_element(std::string_view text) {
  std::vector<Named<DType>> names;
  for (const ElementInfo& info : kElements) {
    const std::vector<Named<DType>> spellings = info.element == kByteStrings
                                                    ? std::vector<Named<DType>>{{"bytes", kByteStrings},
                                                                                {"string", kByteStrings},
                                                                                {"jpeg", kByteStrings}}
                                                    : spellings_of(std::array{info.element});
    names.insert(names.end(), spellings.begin(), spellings.end());
    names.push_back({info.tensorflow, info.element});
  }
  return value_in(names, "dtype", text);
}

std::string describe_dims(const Dims& dims) { return fmt::format("[{}]", join(dims, ", ")); }

std::size_t count_of(const Dims& dims) {
  std::size_t count = 1;
  for (const std::int64_t size : dims) count = checked_bytes({static_cast<std::int64_t>(count), size});
  return count;
}

Array Array::zeros(std::string name, DType element, Dims dims) {
  const std::size_t bytes = checked_bytes({static_cast<std::int64_t>(count_of(dims)), size_of(element)});
  return {std::move(name), element, std::move(dims), std::string(bytes, '\0')};
}

double Array::at(std::size_t index) const {
  if (element == DType::fp16) return cpu::from_fp16(stored_at<std::uint16_t>(data, index));
  if (element == DType::bf16) return cpu::from_bf16(stored_at<std::uint16_t>(data, index));
  return with_storage(element,
                      [&]<class Value>(Value) { return static_cast<double>(stored_at<Value>(data, index)); });
}

void Array::set(std::size_t index, double value) {
  const auto store = [&](auto bits) { std::memcpy(data.data() + index * sizeof bits, &bits, sizeof bits); };
  const auto refuse = [&] {
    throw InvalidInput(fmt::format("{} cannot hold the value {}", element_name(element), value));
  };
  if (is_16_bit_float(element)) {
    store(element == DType::fp16 ? cpu::to_fp16(static_cast<float>(value))
                                 : cpu::to_bf16(static_cast<float>(value)));
  } else {
    with_storage(element, [&]<class Value>(Value) {
      if constexpr (std::is_integral_v<Value>) {
        const double end =
            element == DType::boolean ? 2 : static_cast<double>(std::numeric_limits<Value>::max()) + 1;
        if (value != std::trunc(value) || value < static_cast<double>(std::numeric_limits<Value>::min()) ||
            value >= end)
          refuse();
      }
      store(static_cast<Value>(value));
    });
  }
  if (is_float(element) && std::isfinite(value) && !std::isfinite(at(index))) refuse();
}

Array Array::as(DType other) const {
  if (other == element) return *this;
  Array converted = zeros(name, other, dims);
  const auto is_wide = [](DType type) { return type == DType::int64 || type == DType::uint64; };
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
  if (element == DType::boolean) {
    json += data[index] == 0 ? "false" : "true";
  } else if (is_16_bit_float(element)) {
    append_number(static_cast<float>(at(index)), json);
  } else {
    with_storage(element, [&]<class Value>(Value) { append_number(stored_at<Value>(data, index), json); });
  }
}

std::string Array::describe() const {
  return fmt::format("{}{}{} {}", name, name.empty() ? "" : " ", element_name(element), describe_dims(dims));
}

std::vector<Array> read_safetensors(const std::filesystem::path& path) {
  const safetensors::Reader reader(path);
  std::vector<Array> arrays;
  for (const auto& [name, entry] : reader.header().tensors) {
    const std::optional<DType> element = from_safetensors_name(entry.dtype);
    if (!element || std::ranges::count(kElements, *element, &ElementInfo::element) == 0)
      throw InvalidInput(fmt::format("{}: tensor {} has the dtype {}, which cannot be sent",
                                     printable(path.native()), quote(name), quote(entry.dtype)));
    arrays.push_back({name, *element, entry.shape, reader.read_bytes(entry)});
  }
  if (arrays.empty()) throw InvalidInput(printable(path.native()) + ": it holds no tensors");
  return arrays;
}

}  // namespace fullwarp::load
