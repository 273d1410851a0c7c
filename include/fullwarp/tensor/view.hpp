#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "fullwarp/core/device.hpp"
#include "fullwarp/core/error.hpp"
#include "fullwarp/tensor/dtype.hpp"

namespace fullwarp {

/// A shape or its strides, stored inline so that making a view never allocates.
class Extents {
 public:
  static constexpr std::size_t kMaxRank = 8;

  Extents() = default;
  Extents(std::initializer_list<std::int64_t> values) : Extents(std::span(values.begin(), values.size())) {}
  explicit Extents(std::span<const std::int64_t> values) : rank_(values.size()) {
    if (rank_ > kMaxRank) throw InvalidInput("a tensor view has at most 8 dimensions");
    std::ranges::copy(values, values_.begin());
  }

  [[nodiscard]] std::size_t size() const { return rank_; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + rank_; }
  [[nodiscard]] std::int64_t* begin() { return values_.data(); }
  [[nodiscard]] std::int64_t* end() { return values_.data() + rank_; }
  [[nodiscard]] std::int64_t operator[](std::size_t axis) const { return values_[axis]; }
  [[nodiscard]] std::int64_t& operator[](std::size_t axis) { return values_[axis]; }

  friend bool operator==(const Extents&, const Extents&) = default;

 private:
  std::array<std::int64_t, kMaxRank> values_{};
  std::size_t rank_ = 0;
};

/// The strides of a row-major tensor with no gaps.
[[nodiscard]] Extents packed_strides(const Extents& shape);

/// Memory that someone else owns, seen as a tensor. Strides count elements.
template <class Void>
struct BasicTensorView {
  Void* data = nullptr;
  DType dtype = DType::fp32;
  Device device;
  Extents shape;
  Extents strides;

  BasicTensorView() = default;
  BasicTensorView(Void* first, DType type, Device where, const Extents& sizes, const Extents& steps)
      : data(first), dtype(type), device(where), shape(sizes), strides(steps) {}
  BasicTensorView(Void* first, DType type, Device where, const Extents& sizes)
      : BasicTensorView(first, type, where, sizes, packed_strides(sizes)) {}

  template <class Other>
    requires std::convertible_to<Other*, Void*>
  BasicTensorView(const BasicTensorView<Other>& other)
      : BasicTensorView(other.data, other.dtype, other.device, other.shape, other.strides) {}
};

using TensorView = BasicTensorView<void>;
using ConstTensorView = BasicTensorView<const void>;

}  // namespace fullwarp
