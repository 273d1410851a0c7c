#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "load/payload/array.hpp"

namespace fullwarp::load {

enum class ImageLayout : std::uint8_t { nhwc, nchw };
enum class Fit : std::uint8_t { resize, letterbox };
enum class Normalisation : std::uint8_t { none, unit, symmetric, imagenet };

struct ImageSize {
  int width = 0, height = 0;
};

inline constexpr int kLongestImageSide = 16384;

/// How an image becomes a tensor.
struct ImageRecipe {
  /// Empty to keep the image's own.
  std::optional<ImageSize> size{};
  /// 1 for grey, 3, or 4 with alpha.
  int channels = 3;
  ImageLayout layout = ImageLayout::nhwc;
  Fit fit = Fit::resize;
  Normalisation normalisation = Normalisation::unit;
  bool bgr = false;
  DType element = DType::fp32;
};

/// Whether it starts as a JPEG or a PNG does.
[[nodiscard]] bool is_image(std::string_view bytes);

/// Reads the header alone. Throws `InvalidInput`.
[[nodiscard]] ImageSize size_of_image(std::string_view bytes);

/// It has three axes, and no name. Throws `InvalidInput`.
[[nodiscard]] Array image_to_array(std::string_view bytes, const ImageRecipe& recipe);

}  // namespace fullwarp::load
