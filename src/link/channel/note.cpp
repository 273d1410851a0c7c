#include "link/channel/note.hpp"

#include "link/layout.hpp"
#include "link/wire/framing.hpp"

namespace fullwarp::link {
namespace {

/// The bytes follow, aligned for anything that they may hold; and then the tensors.
struct NoteHeader {
  std::uint64_t bytes, tensors;
};

struct NoteTensor {
  std::uint64_t offset, name_bytes;
};

}  // namespace

std::size_t note_size(std::span<const NamedTensor> tensors, Bytes bytes) {
  std::size_t size = sizeof(NoteHeader) + bytes.size();
  for (const auto& [name, tensor] : tensors)
    size += sizeof(NoteTensor) + description_size(tensor.shape.size()) + name.size();
  return size;
}

void write_note(std::span<const NamedTensor> tensors, Bytes bytes, const std::byte* pool_base,
                std::byte* note) {
  WriteCursor cursor(note);
  cursor.write(NoteHeader{bytes.size(), tensors.size()});
  cursor.put(bytes);
  for (const auto& [name, tensor] : tensors) {
    cursor.write(NoteTensor{
        static_cast<std::uint64_t>(static_cast<const std::byte*>(tensor.data) - pool_base), name.size()});
    write_description(tensor, strides_of(tensor), cursor);
    cursor.put(std::as_bytes(std::span(name)));
  }
}

void read_note(Bytes note, const PoolView& pool, Message& message) {
  ReadCursor cursor(note);
  const auto header = cursor.read<NoteHeader>();
  message.bytes = cursor.take(header.bytes);
  message.tensors.clear();
  for (std::uint64_t i = 0; i < header.tensors; ++i) {
    const auto place = cursor.read<NoteTensor>();
    Tensor tensor = read_description(cursor);
    const Reach reach = reach_of(tensor);
    const auto offset = static_cast<std::int64_t>(place.offset);
    if (place.offset > pool.mapped_bytes || offset + reach.low < 0 ||
        offset + reach.high > static_cast<std::int64_t>(pool.mapped_bytes) ||
        place.offset % tensor.type.bytes() != 0)
      refuse_malformed("a tensor of the message lies outside the channel's memory, or is not aligned");
    tensor.data = pool.base + offset;
    tensor.device = pool.device;
    const Bytes name = cursor.take(place.name_bytes);
    message.tensors.push_back({{reinterpret_cast<const char*>(name.data()), name.size()}, std::move(tensor)});
  }
}

}  // namespace fullwarp::link
