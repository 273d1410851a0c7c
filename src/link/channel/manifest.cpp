#include "link/channel/manifest.hpp"

#include <fmt/core.h>

#include <set>

#include "base/text.hpp"
#include "link/wire/framing.hpp"
#include "tensor/dtype.hpp"
#include "tensor/layout.hpp"

namespace fullwarp::link {
namespace {

/// The bytes follow, aligned for anything that they may hold; and then the tensors.
struct ManifestHeader {
  std::uint64_t bytes, tensors;
};

struct ManifestTensor {
  std::uint64_t offset, name_bytes;
};

}  // namespace

void require_distinct_names(std::span<const NamedTensor> tensors) {
  if (tensors.size() < 2) return;
  std::set<std::string_view> names;
  for (const NamedTensor& named : tensors) {
    if (!names.insert(named.name).second)
      throw InvalidInput(fmt::format("two tensors are named {}", quote(named.name)));
  }
}

std::size_t manifest_size(std::span<const NamedTensor> tensors, Bytes bytes) {
  std::size_t size = sizeof(ManifestHeader) + bytes.size();
  for (const auto& [name, tensor] : tensors)
    size += sizeof(ManifestTensor) + description_size(tensor.shape.size()) + name.size();
  return size;
}

void write_manifest(std::span<const NamedTensor> tensors, Bytes bytes, const std::byte* pool_base,
                    std::byte* manifest) {
  WriteCursor cursor(manifest);
  cursor.write(ManifestHeader{bytes.size(), tensors.size()});
  cursor.put(bytes);
  for (const auto& [name, tensor] : tensors) {
    cursor.write(ManifestTensor{
        static_cast<std::uint64_t>(static_cast<const std::byte*>(tensor.data) - pool_base), name.size()});
    write_description(tensor, cursor);
    cursor.put(std::as_bytes(std::span(name)));
  }
}

void read_manifest(Bytes manifest, const PoolView& pool, Message& message) {
  ReadCursor cursor(manifest);
  const auto header = cursor.read<ManifestHeader>();
  message.bytes = cursor.take(header.bytes);
  message.tensors.clear();
  for (std::uint64_t i = 0; i < header.tensors; ++i) {
    const auto place = cursor.read<ManifestTensor>();
    if (place.offset < pool.mapped_bytes && !pool.device.is_cuda())
      __builtin_prefetch(pool.base + place.offset);
    auto& [name, tensor] = message.tensors.emplace_back();
    const ByteRange range = read_description(cursor, tensor);
    const auto offset = static_cast<std::int64_t>(place.offset);
    if (place.offset > pool.mapped_bytes || offset + range.low < 0 ||
        offset + range.high > static_cast<std::int64_t>(pool.mapped_bytes) ||
        place.offset % alignment_of(tensor.type) != 0)
      refuse_malformed("a tensor of the message lies outside the channel's memory, or is not aligned");
    tensor.data = pool.base + offset;
    tensor.device = pool.device;
    const Bytes text = cursor.take(place.name_bytes);
    name.assign(reinterpret_cast<const char*>(text.data()), text.size());
  }
}

}  // namespace fullwarp::link
