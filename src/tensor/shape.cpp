#include "tensor/shape.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/text.hpp"

namespace fullwarp {

Extents packed_strides(const Extents& shape) {
  Extents strides = shape;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride = static_cast<std::int64_t>(checked_bytes({stride, std::max<std::int64_t>(shape[axis], 1)}));
  }
  return strides;
}

bool is_empty(const Extents& shape) { return std::ranges::find(shape, 0) != shape.end(); }

std::size_t element_count(const Extents& shape) {
  if (is_empty(shape)) return 0;
  std::size_t count = 1;
  for (const std::int64_t size : shape) count = checked_bytes({static_cast<std::int64_t>(count), size});
  return count;
}

std::string to_text(const Extents& shape) {
  return fmt::format("[{}]", join(std::span(shape.begin(), shape.end()), ", "));
}

}  // namespace fullwarp
