#include "tensor/npy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "fullwarp/core/error.hpp"
#include "tensor/dtype.hpp"
#include "tensor/layout.hpp"

namespace fullwarp {
namespace {

/// The header is a Python dictionary. This gives what follows a key's colon.
std::string_view after_key(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) throw InvalidInput(fmt::format("its header has no `{}`", key));
  return trim(header.substr(colon + 1));
}

std::vector<std::int64_t> parse_npy_shape(std::string_view text) {
  const std::size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos)
    throw InvalidInput("its header's shape is not a tuple");
  std::vector<std::int64_t> shape;
  for (const std::string_view size : split(text.substr(1, end - 1), ',')) {
    if (!trim(size).empty()) shape.push_back(parse_count(size));
  }
  return shape;
}

/// The array with its axes reversed is row-major, so reversing that array's strides gives this one's.
std::string from_column_major(std::string_view data, DType dtype, const Extents& shape) {
  Extents reversed = shape;
  std::ranges::reverse(reversed);
  Extents strides = packed_strides(reversed);
  std::ranges::reverse(strides);
  std::string result(data.size(), '\0');
  gather({data.data(), dtype, Device::cpu(), shape, strides}, result.data());
  return result;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with("\x93NUMPY"); }

NpyArray parse_npy(std::string_view bytes) {
  constexpr std::size_t kVersionAt = 6;
  constexpr std::size_t kLengthAt = 8;
  if (!is_npy(bytes) || bytes.size() < kLengthAt + 4) throw InvalidInput("it is not a .npy file");
  const std::size_t length_bytes = bytes[kVersionAt] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &bytes[kLengthAt], length_bytes);
  bytes.remove_prefix(kLengthAt + length_bytes);
  if (length > bytes.size()) throw InvalidInput("it is truncated in its header");
  const std::string_view header = bytes.substr(0, length);
  bytes.remove_prefix(length);

  // As in '<f4', where the first letter is the byte order.
  std::string_view type = after_key(header, "descr");
  type = type.substr(0, type.find_first_of("'\"", 1)).substr(std::min<std::size_t>(1, type.size()));
  const std::optional<DType> dtype = from_npy_name(type.substr(std::min<std::size_t>(1, type.size())));
  if (!dtype) throw InvalidInput(fmt::format("its dtype is {}. Save it as plain numbers", quote(type)));

  NpyArray array{*dtype, parse_npy_shape(after_key(header, "shape"))};
  const std::size_t size = dtype->bytes();
  std::size_t needed = size;
  for (const std::int64_t extent : array.shape)
    needed = checked_bytes({static_cast<std::int64_t>(needed), extent});
  if (bytes.size() != needed)
    throw InvalidInput(fmt::format("its {} bytes of data are not {} [{}]", bytes.size(), name_of(*dtype),
                                   join(array.shape, ", ")));
  array.data = after_key(header, "fortran_order").starts_with("True")
                   ? from_column_major(bytes, *dtype, Extents(array.shape))
                   : std::string(bytes);
  for (std::size_t at = 0; type.starts_with('>') && at < array.data.size(); at += size)
    std::reverse(&array.data[at], &array.data[at] + size);
  return array;
}

}  // namespace fullwarp
