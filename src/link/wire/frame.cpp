#include "fullwarp/link/frame.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <vector>

#include "link/wire/checksum.hpp"
#include "link/wire/framing.hpp"

namespace fullwarp::link {
namespace {

using enum FrameError::Kind;

constexpr std::array kFrameMagic{'F', 'W', 'L', 'K'};
constexpr std::uint16_t kFrameVersion = 1;

struct FrameHeader {
  std::array<char, 4> magic = kFrameMagic;
  std::uint16_t version = kFrameVersion, type = 0;
  std::uint64_t length = 0, payload_checksum = 0;
  /// Of the bytes above, so that a damaged length is not waited for.
  std::uint64_t checksum = 0;

  [[nodiscard]] std::uint64_t own_checksum() const {
    return link::checksum(std::as_bytes(std::span(this, 1)).first(offsetof(FrameHeader, checksum)));
  }
};
static_assert(sizeof(FrameHeader) == kFrameHeaderBytes);

std::size_t total_size(std::span<const Bytes> parts) {
  std::size_t size = 0;
  for (const Bytes part : parts) size += part.size();
  return size;
}

FrameHeader header_for(std::uint16_t type, std::span<const Bytes> parts) {
  FrameHeader header{.type = type, .length = total_size(parts), .payload_checksum = checksum(parts)};
  header.checksum = header.own_checksum();
  return header;
}

FrameHeader read_header(Bytes bytes) {
  const Bytes start = bytes.first(std::min(bytes.size(), kFrameMagic.size()));
  if (!std::ranges::equal(start, std::as_bytes(std::span(kFrameMagic)).first(start.size())))
    throw FrameError(not_a_frame, "it does not start as a frame does");
  if (bytes.size() < kFrameHeaderBytes)
    throw FrameError(truncated, fmt::format("a frame's header has {} bytes, and there are {}",
                                            kFrameHeaderBytes, bytes.size()));
  const auto header = ReadCursor(bytes).read<FrameHeader>();
  if (header.checksum != header.own_checksum())
    throw FrameError(bad_checksum, "the frame's header is damaged");
  if (header.version > kFrameVersion)
    throw FrameError(newer_version,
                     fmt::format("the frame has version {}, and this fullwarp reads version {}",
                                 header.version, kFrameVersion));
  if (header.version == 0 || header.length > INT64_MAX - kFrameHeaderBytes)
    refuse_malformed("the frame's header is not valid");
  return header;
}

}  // namespace

void require_space(std::size_t needed, std::span<std::byte> out) {
  if (needed > out.size())
    throw InvalidInput(fmt::format("the frame takes {} bytes, and there is room for {}", needed, out.size()));
}

void seal_frame(std::uint16_t type, std::span<std::byte> frame) {
  const Bytes payload = frame.subspan(kFrameHeaderBytes);
  WriteCursor(frame.data()).write(header_for(type, {&payload, 1}));
}

std::size_t pack(std::uint16_t type, std::span<const Bytes> parts, std::span<std::byte> out) {
  const std::size_t size = kFrameHeaderBytes + total_size(parts);
  require_space(size, out);
  WriteCursor cursor(out.data() + kFrameHeaderBytes);
  for (const Bytes part : parts) cursor.put(part);
  // The source is hashed where it can be: reading what has just been written is slower.
  if (parts.size() == 1) {
    WriteCursor(out.data()).write(header_for(type, parts));
  } else {
    seal_frame(type, out.first(size));
  }
  return size;
}

void write_frame(int descriptor, std::uint16_t type, std::span<const Bytes> parts, const OnWait& on_wait) {
  FrameHeader header = header_for(type, parts);
  std::vector<iovec> pieces{{&header, sizeof header}};
  for (const Bytes part : parts) {
    if (!part.empty()) pieces.push_back({const_cast<std::byte*>(part.data()), part.size()});
  }
  for (std::span<iovec> left = pieces; !left.empty();) {
    const ssize_t result =
        ::writev(descriptor, left.data(), static_cast<int>(std::min<std::size_t>(left.size(), IOV_MAX)));
    if (result < 0 && errno != EINTR && errno != EAGAIN)
      throw Error(std::string("cannot write the frame: ") + std::strerror(errno));
    // Half a frame would spoil the stream, so even a descriptor that does not block is waited for.
    pollfd writable{descriptor, POLLOUT, 0};
    if (result < 0 && errno == EAGAIN) ::poll(&writable, 1, -1);
    for (auto written = static_cast<std::size_t>(std::max<ssize_t>(result, 0)); written > 0;) {
      iovec& piece = left.front();
      const std::size_t taken = std::min(written, piece.iov_len);
      piece = {static_cast<std::byte*>(piece.iov_base) + taken, piece.iov_len - taken};
      written -= taken;
      if (piece.iov_len == 0) left = left.subspan(1);
    }
    if (!left.empty() && on_wait) on_wait();
  }
}

std::size_t frame_size(Bytes header) { return kFrameHeaderBytes + read_header(header).length; }

Frame unpack(Bytes bytes) {
  const FrameHeader header = read_header(bytes);
  if (header.length > bytes.size() - kFrameHeaderBytes)
    throw FrameError(truncated, fmt::format("the frame has {} bytes, and there are {}",
                                            kFrameHeaderBytes + header.length, bytes.size()));
  const Frame frame{header.type, bytes.subspan(kFrameHeaderBytes, header.length)};
  if (checksum(frame.payload) != header.payload_checksum)
    throw FrameError(bad_checksum, "the frame's payload is damaged");
  return frame;
}

Bytes payload_of(Bytes bytes, std::uint16_t type, const char* what) {
  const Frame frame = unpack(bytes);
  if (frame.type != type)
    throw FrameError(wrong_type, fmt::format("the frame has the type {}, and is not {}", frame.type, what));
  return frame.payload;
}

}  // namespace fullwarp::link
