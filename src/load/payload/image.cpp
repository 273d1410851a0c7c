#include "load/payload/image.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstring>
#include <vector>

#include "fullwarp/core/error.hpp"
#include "load/payload/image_codec.hpp"

namespace fullwarp::load {
namespace {

/// The grey that YOLO's own tools pad with.
constexpr unsigned char kPadding = 114;

std::vector<unsigned char> fitted_pixels(std::string_view bytes, ImageSize to, const ImageRecipe& recipe) {
  const ImageSize from = size_of_image(bytes);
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
  codec::draw(bytes, inner, recipe.channels, corner, row);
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
  if (bytes.size() > INT_MAX) throw InvalidInput("the image is over 2 GiB");
  const ImageSize size = codec::size_of(bytes);
  if (std::max(size.width, size.height) > kLongestImageSide || std::min(size.width, size.height) < 1)
    throw InvalidInput(fmt::format("the image is {}×{}, and a side must be from 1 to {}", size.width,
                                   size.height, kLongestImageSide));
  return size;
}

Array image_to_array(std::string_view bytes, const ImageRecipe& recipe) {
  const ImageSize size = recipe.size.value_or(size_of_image(bytes));
  const std::vector<unsigned char> pixels = fitted_pixels(bytes, size, recipe);
  const bool planar = recipe.layout == ImageLayout::nchw;
  Array array = Array::zeros("", recipe.element,
                             planar ? Dims{recipe.channels, size.height, size.width}
                                    : Dims{size.height, size.width, recipe.channels});

  const auto channels = static_cast<std::size_t>(recipe.channels);
  const std::size_t area = pixels.size() / channels;
  const std::size_t width = recipe.element.bytes();
  for (std::size_t channel = 0; channel < channels; ++channel) {
    const std::size_t colour = recipe.bgr && channels >= 3 && channel < 3 ? 2 - channel : channel;
    Array levels = Array::zeros("", recipe.element, {256});
    // int8 models take the pixels less 128.
    const int shift = recipe.element == DType::int8 ? 128 : 0;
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
