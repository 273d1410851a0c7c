#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fullwarp::load {

enum class Element : std::uint8_t {
  boolean,
  u8,
  u16,
  u32,
  u64,
  i8,
  i16,
  i32,
  i64,
  fp16,
  bf16,
  fp32,
  fp64,
  bytes
};

/// An element type, and its name wherever tensors are written.
struct ElementInfo {
  Element element;
  /// 0 for `bytes`.
  std::size_t size;
  std::string_view name, numpy, safetensors, kserve, tensorflow;
  int tensorflow_number;
};

[[nodiscard]] std::span<const ElementInfo> element_infos();
[[nodiscard]] const ElementInfo& info_of(Element element);
[[nodiscard]] std::optional<Element> find_element(std::string_view ElementInfo::* spelling,
                                                  std::string_view name);
/// By our name, TensorFlow's, or a common one such as "float32". Throws `InvalidInput`.
[[nodiscard]] Element parse_element(std::string_view text);
[[nodiscard]] bool is_float(Element element);

using Dims = std::vector<std::int64_t>;

[[nodiscard]] std::string describe_dims(const Dims& dims);
/// Throws `OutOfMemory` if it overflows.
[[nodiscard]] std::size_t count_of(const Dims& dims);

/// One input of a request: packed, in row-major order.
struct Array {
  std::string name;
  Element element = Element::fp32;
  Dims dims;
  /// Little-endian. Empty for `bytes`, which uses `strings`.
  std::string data{};
  std::vector<std::string> strings{};

  [[nodiscard]] static Array zeros(std::string name, Element element, Dims dims);

  [[nodiscard]] double at(std::size_t index) const;
  /// Throws `InvalidInput` if the type cannot hold the value. A float may be rounded.
  void set(std::size_t index, double value);
  [[nodiscard]] Array as(Element other) const;

  /// With the fewest digits that read back as the same value.
  void append_json(std::size_t index, std::string& json) const;
  /// "images fp32 [1, 640, 640, 3]"
  [[nodiscard]] std::string describe() const;
};

/// What a server says of one of a model's inputs.
struct InputInfo {
  std::string name;
  /// Empty for a type that we cannot make.
  std::optional<Element> element{};
  /// Empty if even the rank is open. An open size is negative.
  std::optional<Dims> dims{};
};

}  // namespace fullwarp::load
