#pragma once

#include <cstddef>
#include <memory>

#include "fullwarp/core/device.hpp"
#include "fullwarp/tensor/view.hpp"

namespace fullwarp::link {

using ElementType = DType;

/// Keeps a tensor's memory from being used for anything else.
class Owner {
 public:
  virtual ~Owner() = default;
  /// Work on this stream uses the memory too, and must end before anyone else gets it.
  virtual void used_on(Stream /*stream*/) {}
};

/// A tensor whose copies and slices share the ownership of its memory.
struct Tensor {
  void* data = nullptr;
  DType type{};
  Device device{};
  Extents shape{};
  /// In elements. Left empty, they are those of a packed, row-major tensor.
  Extents strides{};
  /// Null where the memory is the caller's.
  std::shared_ptr<Owner> owner{};

  /// The size of its elements, without gaps. Throws `InvalidInput` for a type or shape that is not valid.
  [[nodiscard]] std::size_t bytes() const;

  /// What the rest of the library takes, such as `attention`. The view does not keep the memory alive.
  [[nodiscard]] TensorView view() const {
    if (strides.size() == 0) return {data, type, device, shape};
    return {data, type, device, shape, strides};
  }
};

}  // namespace fullwarp::link
