#include "fullwarp/link/tensor.hpp"

#include "tensor/layout.hpp"

namespace fullwarp::link {

std::size_t Tensor::bytes() const {
  if (strides.size() != 0 && strides.size() != shape.size())
    throw InvalidInput("the tensor's shape and strides differ in rank");
  return packed_bytes(type, shape);
}

}  // namespace fullwarp::link
