#include <algorithm>
#include <array>

#include "base/arithmetic.hpp"
#include "link/wire/framing.hpp"
#include "tensor/dtype.hpp"
#include "tensor/layout.hpp"

namespace fullwarp::link {
namespace {

/// From the frame's start. It suits any vector load.
std::size_t data_offset(std::size_t rank) {
  return round_up<std::size_t>(kFrameHeaderBytes + description_size(rank), 64);
}

}  // namespace

void write_description(const ConstTensorView& tensor, WriteCursor& out) {
  out.write(std::array<std::uint8_t, 8>{tensor.dtype.code, tensor.dtype.bits,
                                        static_cast<std::uint8_t>(tensor.shape.size())});
  for (const Extents* extents : {&tensor.shape, &tensor.strides})
    out.put(std::as_bytes(std::span(extents->begin(), extents->size())));
}

Tensor read_description(ReadCursor& in) {
  const auto start = in.read<std::array<std::uint8_t, 8>>();
  const std::size_t rank = start[2];
  if (rank > Extents::kMaxRank) refuse_malformed("a tensor in it has more than 8 dimensions");
  Tensor tensor{.type = {start[0], start[1]}};
  for (Extents* extents : {&tensor.shape, &tensor.strides}) {
    std::array<std::int64_t, Extents::kMaxRank> values{};
    for (std::size_t axis = 0; axis < rank; ++axis) values[axis] = in.read<std::int64_t>();
    *extents = Extents(std::span(values).first(rank));
  }
  try {
    static_cast<void>(byte_range(tensor.view()));
  } catch (const InvalidInput& error) {
    refuse_malformed(error.what());
  }
  return tensor;
}

std::size_t serialized_size(const Tensor& tensor) {
  return data_offset(tensor.shape.size()) + tensor.bytes();
}

std::size_t serialize(const Tensor& tensor, std::span<std::byte> out) {
  if (tensor.device.is_cuda())
    throw Unsupported("only a tensor on the CPU can be serialised. Copy it there first, or use a channel");
  const std::size_t size = serialized_size(tensor);
  require_space(size, out);
  std::byte* elements = out.data() + data_offset(tensor.shape.size());
  const Extents strides = copy_dense(tensor.view(), elements, Device::cpu(), nullptr);
  WriteCursor cursor(out.data() + kFrameHeaderBytes);
  write_description({elements, tensor.type, Device::cpu(), tensor.shape, strides}, cursor);
  std::fill(cursor.position(), elements, std::byte{0});
  seal_frame(kTensorFrame, out.first(size));
  return size;
}

Tensor deserialize(Bytes bytes) {
  ReadCursor cursor(payload_of(bytes, kTensorFrame, "a tensor"));
  Tensor tensor = read_description(cursor);
  static_cast<void>(cursor.take(data_offset(tensor.shape.size()) - kFrameHeaderBytes -
                                description_size(tensor.shape.size())));
  if (!is_dense(tensor.view()) || cursor.rest().size() != tensor.bytes())
    refuse_malformed("the tensor's shape and strides do not fit its data");
  tensor.data = const_cast<std::byte*>(cursor.rest().data());
  if (reinterpret_cast<std::uintptr_t>(tensor.data) % alignment_of(tensor.type) != 0)
    throw InvalidInput(
        "the frame is not aligned for the tensor's elements. Copy it to the start of a buffer");
  return tensor;
}

}  // namespace fullwarp::link
