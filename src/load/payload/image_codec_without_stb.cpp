#include "fullwarp/core/error.hpp"
#include "load/payload/image_codec.hpp"

namespace fullwarp::load::codec {
namespace {

constexpr const char* kNoStb =
    "this fullwarp was built without stb, so it cannot decode images. Give the pixels as .npy";

}  // namespace

ImageSize size_of(std::string_view /*bytes*/) { throw Unsupported(kNoStb); }

void draw(std::string_view /*bytes*/, ImageSize /*size*/, int /*channels*/, unsigned char* /*corner*/,
          std::ptrdiff_t /*row_bytes*/) {
  throw Unsupported(kNoStb);
}

}  // namespace fullwarp::load::codec
