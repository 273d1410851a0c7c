#pragma once

#include <cstddef>
#include <string_view>

#include "load/payload/image.hpp"

// A small front for stb. In a build without it, each throws `Unsupported`.
namespace fullwarp::load::codec {

[[nodiscard]] ImageSize size_of(std::string_view bytes);

/// Decodes it, and draws it at that size into rows that are `row_bytes` apart.
void draw(std::string_view bytes, ImageSize size, int channels, unsigned char* corner,
          std::ptrdiff_t row_bytes);

}  // namespace fullwarp::load::codec
