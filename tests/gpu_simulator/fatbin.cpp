#include <cstring>

#include "device/gpu/shared_library.hpp"
#include "gpu_simulator/kernel.hpp"

namespace fullwarp::simulator {
namespace {

struct FatbinHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t bytes;
};

struct ImageHeader {
  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_bytes;
  std::uint64_t padded_bytes;
  std::uint32_t compressed_bytes;
  std::array<std::uint32_t, 3> unused;
  std::uint64_t name;
  std::uint64_t flags;
  std::uint64_t reserved;
  std::uint64_t plain_bytes;
};

/// CUDA 13 compresses with Zstandard, and CUDA 12 with LZ4. apt needs both, so they are there without
/// headers.
std::string decompress(const ImageHeader& image, const char* data) {
  constexpr std::uint64_t kLz4 = 0x2000;
  constexpr std::uint64_t kZstandard = 0x8000;
  if ((image.flags & (kLz4 | kZstandard)) == 0) return {data, image.padded_bytes};
  std::string text(image.plain_bytes, '\0');
  std::size_t written = 0;
  if ((image.flags & kZstandard) != 0) {
    auto* const run = reinterpret_cast<std::size_t (*)(void*, std::size_t, const void*, std::size_t)>(
        gpu::SharedLibrary("libzstd.so.1").address_of("ZSTD_decompress"));
    written = run(text.data(), text.size(), data, image.compressed_bytes);
  } else {
    auto* const run = reinterpret_cast<int (*)(const char*, char*, int, int)>(
        gpu::SharedLibrary("liblz4.so.1").address_of("LZ4_decompress_safe"));
    written = run(data, text.data(), static_cast<int>(image.compressed_bytes), static_cast<int>(text.size()));
  }
  if (written != text.size()) throw Fault("the kernel's PTX does not decompress");
  return text;
}

}  // namespace

std::string ptx_in_fatbin(const void* fatbin) {
  constexpr std::uint16_t kPtx = 1;
  FatbinHeader header{};
  std::memcpy(&header, fatbin, sizeof header);
  const char* const images = static_cast<const char*>(fatbin) + header.header_bytes;
  for (const char* at = images; at < images + header.bytes;) {
    ImageHeader image{};
    std::memcpy(&image, at, sizeof image);
    if (image.kind == kPtx) {
      const std::string text = decompress(image, at + image.header_bytes);
      return text.substr(0, text.find('\0'));
    }
    at += image.header_bytes + image.padded_bytes;
  }
  throw Fault("the kernel's file embeds no PTX");
}

}  // namespace fullwarp::simulator
