#include "load/payload/image_codec.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "fullwarp/core/error.hpp"

// Not every system has stb as a library.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_NO_STDIO
#include <stb/stb_image.h>
#include <stb/stb_image_resize.h>

namespace fullwarp::load::codec {
namespace {

const stbi_uc* encoded(std::string_view bytes) { return reinterpret_cast<const stbi_uc*>(bytes.data()); }

[[noreturn]] void refuse_image() {
  const char* reason = stbi_failure_reason();
  throw InvalidInput(fmt::format("the image is damaged, or of a rare kind ({})",
                                 reason == nullptr ? "no reason given" : reason));
}

}  // namespace

ImageSize size_of(std::string_view bytes) {
  ImageSize size;
  int channels = 0;
  if (stbi_info_from_memory(encoded(bytes), static_cast<int>(bytes.size()), &size.width, &size.height,
                            &channels) == 0)
    refuse_image();
  return size;
}

void draw(std::string_view bytes, ImageSize size, int channels, unsigned char* corner,
          std::ptrdiff_t row_bytes) {
  ImageSize from;
  int own_channels = 0;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> decoded(
      stbi_load_from_memory(encoded(bytes), static_cast<int>(bytes.size()), &from.width, &from.height,
                            &own_channels, channels),
      stbi_image_free);
  if (!decoded) refuse_image();
  if (size.width == from.width && size.height == from.height) {
    const std::ptrdiff_t own_row = std::ptrdiff_t{from.width} * channels;
    for (int y = 0; y < from.height; ++y)
      std::copy_n(decoded.get() + y * own_row, own_row, corner + y * row_bytes);
  } else if (stbir_resize_uint8_generic(decoded.get(), from.width, from.height, 0, corner, size.width,
                                        size.height, static_cast<int>(row_bytes), channels,
                                        STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP, STBIR_FILTER_TRIANGLE,
                                        STBIR_COLORSPACE_LINEAR, nullptr) == 0) {
    throw OutOfMemory("there is no memory to resize the image");
  }
}

}  // namespace fullwarp::load::codec
