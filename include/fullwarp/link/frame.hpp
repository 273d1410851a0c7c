#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "fullwarp/link/error.hpp"
#include "fullwarp/link/tensor.hpp"

// docs/formats.md has the format. What reads a frame throws `FrameError`; what writes one throws
// `InvalidInput` if `out` is too small.
namespace fullwarp::link {

using Bytes = std::span<const std::byte>;

inline constexpr std::size_t kFrameHeaderBytes = 32;

/// Types from 0xFF00 up are ours.
inline constexpr std::uint16_t kTensorFrame = 0xFF01;
inline constexpr std::uint16_t kBatchFrame = 0xFF02;

/// A view of the bytes that it was read from.
struct Frame {
  std::uint16_t type = 0;
  Bytes payload;

  /// With its header: the offset of the next frame.
  [[nodiscard]] std::size_t size() const { return kFrameHeaderBytes + payload.size(); }
};

/// Writes one frame, whose payload is the parts in a row, and gives its size.
std::size_t pack(std::uint16_t type, std::span<const Bytes> parts, std::span<std::byte> out);
inline std::size_t pack(std::uint16_t type, Bytes payload, std::span<std::byte> out) {
  return pack(type, {&payload, 1}, out);
}

/// The same, to a file, pipe or stream socket, with no copy of the parts. It waits until all is written,
/// also on a descriptor that does not block. `on_wait` is called after a signal. Throws `Error`.
void write_frame(int descriptor, std::uint16_t type, std::span<const Bytes> parts,
                 const OnWait& on_wait = {});

/// The size of the frame that starts with this header, for a reader of a stream.
[[nodiscard]] std::size_t frame_size(Bytes header);

/// The first frame in `bytes`, once its checksum has been checked.
[[nodiscard]] Frame unpack(Bytes bytes);

[[nodiscard]] std::size_t serialized_size(const Tensor& tensor);

/// Writes a tensor on the CPU as one frame, and gives its size. A tensor with no gaps keeps its strides.
std::size_t serialize(const Tensor& tensor, std::span<std::byte> out);

/// A view into `bytes`, which must be aligned for the elements. It has no owner.
[[nodiscard]] Tensor deserialize(Bytes bytes);

}  // namespace fullwarp::link
