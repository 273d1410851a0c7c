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

void write_description(const Tensor& tensor, WriteCursor& out) {
  out.write(std::array<std::uint8_t, 8>{tensor.type.code, tensor.type.bits,
                                        static_cast<std::uint8_t>(tensor.shape.size())});
  const auto write = [&](const Extents& extents) {
    for (const std::int64_t value : extents) out.write(value);
  };
  write(tensor.shape);
  tensor.strides.size() == 0 ? write(packed_strides(tensor.shape)) : write(tensor.strides);
}

ByteRange read_description(ReadCursor& in, Tensor& tensor) {
  const auto start = in.read<std::array<std::uint8_t, 8>>();
  const std::size_t rank = start[2];
  if (rank > Extents::kMaxRank) refuse_malformed("a tensor in it has more than 8 dimensions");
  tensor.type = {start[0], start[1]};
  for (Extents* extents : {&tensor.shape, &tensor.strides}) {
    constexpr std::array<std::int64_t, Extents::kMaxRank> kZeros{};
    *extents = Extents(std::span(kZeros).first(rank));
    for (std::int64_t& value : *extents) value = in.read<std::int64_t>();
  }
  try {
    return byte_range(tensor.type, tensor.shape, tensor.strides);
  } catch (const InvalidInput& error) {
    refuse_malformed(error.what());
  }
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
  Tensor tensor;
  read_description(cursor, tensor);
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
