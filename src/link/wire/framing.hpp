#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "link/wire/cursor.hpp"
#include "tensor/layout.hpp"

// What frames, batches and a channel's messages share.
namespace fullwarp::link {

/// Writes the header in front of a payload that is already in place, to the end of `frame`.
void seal_frame(std::uint16_t type, std::span<std::byte> frame);
void require_space(std::size_t needed, std::span<std::byte> out);
/// The payload of the first frame, which must be of that type. `what` is "a tensor" or the like.
[[nodiscard]] Bytes payload_of(Bytes bytes, std::uint16_t type, const char* what);

/// A tensor's type, shape and strides.
[[nodiscard]] constexpr std::size_t description_size(std::size_t rank) { return 8 + 16 * rank; }
void write_description(const Tensor& tensor, WriteCursor& out);
/// The tensor has no data yet. Its size and its byte range are known not to overflow.
ByteRange read_description(ReadCursor& in, Tensor& tensor);

}  // namespace fullwarp::link
