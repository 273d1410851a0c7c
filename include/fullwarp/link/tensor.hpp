#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "fullwarp/core/device.hpp"
#include "fullwarp/tensor/view.hpp"

namespace fullwarp::link {

/// DLPack's type code, and a width of whole bytes.
struct ElementType {
  std::uint8_t code = 2;
  std::uint8_t bits = 32;

  /// By PyTorch's names: "float32", "bfloat16", "int64", "bool", "float8_e4m3fn". Throws `InvalidInput`.
  [[nodiscard]] static ElementType named(std::string_view name);
  /// Empty for a type that cannot be sent.
  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::size_t bytes() const { return bits / 8U; }

  friend bool operator==(ElementType, ElementType) = default;
};

/// Keeps a tensor's memory from being used for anything else.
class Owner {
 public:
  virtual ~Owner() = default;
  /// Work on this stream uses the memory too, and must end before anyone else gets it.
  virtual void used_on(Stream /*stream*/) {}
};

/// A view, of any element type. Its copies and slices share the owner.
struct Tensor {
  void* data = nullptr;
  ElementType type{};
  Device device{};
  Extents shape{};
  /// In elements. Left empty, they are those of a packed, row-major tensor.
  Extents strides{};
  /// Null where the memory is the caller's.
  std::shared_ptr<Owner> owner{};

  /// Of its elements, without gaps. Throws `InvalidInput` for a type or shape that is not valid.
  [[nodiscard]] std::size_t bytes() const;
};

}  // namespace fullwarp::link
