#include "load/payload/image.hpp"

#include <fmt/core.h>
#include <stb/stb_image.h>
#include <stb/stb_image_resize.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

#include "fullwarp/core/error.hpp"

namespace fullwarp::load {
namespace {

/// The grey that YOLO's own tools pad with.
constexpr unsigned char kPadding = 114;

const stbi_uc* encoded(std::string_view bytes) { return reinterpret_cast<const stbi_uc*>(bytes.data()); }

[[noreturn]] void refuse_image() {
  const char* reason = stbi_failure_reason();
  throw InvalidInput(fmt::format("the image is damaged, or of a rare kind ({})",
                                 reason == nullptr ? "no reason given" : reason));
}

std::vector<unsigned char> fitted_pixels(std::string_view bytes, ImageSize to, const ImageRecipe& recipe) {
  ImageSize from;
  int own_channels = 0;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> decoded(
      stbi_load_from_memory(encoded(bytes), static_cast<int>(bytes.size()), &from.width, &from.height,
                            &own_channels, recipe.channels),
      stbi_image_free);
  if (!decoded) refuse_image();

  ImageSize inner = to;
  if (recipe.fit == Fit::letterbox) {
    const double scale = std::min(1.0 * to.width / from.width, 1.0 * to.height / from.height);
    inner = {std::max(1, static_cast<int>(std::lround(from.width * scale))),
             std::max(1, static_cast<int>(std::lround(from.height * scale)))};
  }
  const std::ptrdiff_t row = std::ptrdiff_t{to.width} * recipe.channels;
  std::vector<unsigned char> pixels(static_cast<std::size_t>(row * to.height), kPadding);
  unsigned char* corner =
      pixels.data() + (to.height - inner.height) / 2 * row + (to.width - inner.width) / 2 * recipe.channels;
  if (inner.width == from.width && inner.height == from.height) {
    const std::ptrdiff_t own_row = std::ptrdiff_t{from.width} * recipe.channels;
    for (int y = 0; y < from.height; ++y) std::copy_n(decoded.get() + y * own_row, own_row, corner + y * row);
  } else if (stbir_resize_uint8_generic(decoded.get(), from.width, from.height, 0, corner, inner.width,
                                        inner.height, static_cast<int>(row), recipe.channels,
                                        STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP, STBIR_FILTER_TRIANGLE,
                                        STBIR_COLORSPACE_LINEAR, nullptr) == 0) {
    throw OutOfMemory("there is no memory to resize the image");
  }
  return pixels;
}

double normalised(int level, std::size_t colour, Normalisation normalisation) {
  constexpr std::array kMean{0.485, 0.456, 0.406, 0.0};
  constexpr std::array kDeviation{0.229, 0.224, 0.225, 1.0};
  switch (normalisation) {
    case Normalisation::unit: return level / 255.0;
    case Normalisation::symmetric: return level / 127.5 - 1;
    case Normalisation::imagenet: return (level / 255.0 - kMean.at(colour)) / kDeviation.at(colour);
    case Normalisation::none: break;
  }
  return level;
}

}  // namespace

bool is_image(std::string_view bytes) {
  return bytes.starts_with("\xff\xd8\xff") || bytes.starts_with("\x89PNG");
}

ImageSize size_of_image(std::string_view bytes) {
  ImageSize size;
  int channels = 0;
  if (bytes.size() > INT_MAX) throw InvalidInput("the image is over 2 GiB");
  if (stbi_info_from_memory(encoded(bytes), static_cast<int>(bytes.size()), &size.width, &size.height,
                            &channels) == 0)
    refuse_image();
  if (std::max(size.width, size.height) > kLongestImageSide || std::min(size.width, size.height) < 1)
    throw InvalidInput(fmt::format("the image is {}×{}, and a side must be from 1 to {}", size.width,
                                   size.height, kLongestImageSide));
  return size;
}

Array image_to_array(std::string_view bytes, const ImageRecipe& recipe) {
  const ImageSize size = recipe.size.value_or(size_of_image(bytes));
  const std::vector<unsigned char> pixels = fitted_pixels(bytes, size, recipe);
  const bool planar = recipe.layout == Layout::nchw;
  Array array = Array::zeros("", recipe.element,
                             planar ? Dims{recipe.channels, size.height, size.width}
                                    : Dims{size.height, size.width, recipe.channels});

  const auto channels = static_cast<std::size_t>(recipe.channels);
  const std::size_t area = pixels.size() / channels;
  const std::size_t width = info_of(recipe.element).size;
  for (std::size_t channel = 0; channel < channels; ++channel) {
    const std::size_t colour = recipe.bgr && channels >= 3 && channel < 3 ? 2 - channel : channel;
    Array levels = Array::zeros("", recipe.element, {256});
    // int8 models take the pixels less 128.
    const int shift = recipe.element == Element::i8 ? 128 : 0;
    for (int level = 0; level < 256; ++level)
      levels.set(static_cast<std::size_t>(level), normalised(level, colour, recipe.normalisation) - shift);
    for (std::size_t pixel = 0; pixel < area; ++pixel) {
      const std::size_t index = planar ? channel * area + pixel : pixel * channels + channel;
      std::memcpy(&array.data[index * width], &levels.data[pixels[pixel * channels + colour] * width], width);
    }
  }
  return array;
}

}  // namespace fullwarp::load
