#include "load/payload/array_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "base/text.hpp"
#include "base/units.hpp"
#include "fullwarp/core/error.hpp"
#include "tensor/safetensors.hpp"

namespace fullwarp::load {
namespace {

/// The header is a Python dictionary. This gives what follows a key's colon.
std::string_view after_key(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) throw InvalidInput(fmt::format("its header has no `{}`", key));
  return trim(header.substr(colon + 1));
}

Dims parse_npy_shape(std::string_view text) {
  const std::size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos)
    throw InvalidInput("its header's shape is not a tuple");
  Dims dims;
  for (const std::string_view size : split(text.substr(1, end - 1), ',')) {
    if (!trim(size).empty()) dims.push_back(parse_count(size));
  }
  return dims;
}

std::string to_row_major(std::string_view data, const Dims& dims, std::size_t size) {
  std::string result(data.size(), '\0');
  for (std::size_t to = 0; to < data.size() / size; ++to) {
    std::size_t from = 0;
    for (std::size_t axis = dims.size(), rest = to; axis-- > 0;) {
      const auto extent = static_cast<std::size_t>(dims[axis]);
      from = from * extent + rest % extent;
      rest /= extent;
    }
    std::memcpy(&result[to * size], &data[from * size], size);
  }
  return result;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with("\x93NUMPY"); }

Array parse_npy(std::string_view bytes) {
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
  const std::optional<Element> element =
      find_element(&ElementInfo::numpy, type.substr(std::min<std::size_t>(1, type.size())));
  if (!element) throw InvalidInput(fmt::format("its dtype is {}. Save it as plain numbers", quote(type)));

  Array array{.element = *element, .dims = parse_npy_shape(after_key(header, "shape"))};
  const std::size_t size = info_of(*element).size;
  if (bytes.size() % size != 0 || bytes.size() / size != count_of(array.dims))
    throw InvalidInput(fmt::format("its {} bytes of data are not {}", bytes.size(), array.describe()));
  array.data = after_key(header, "fortran_order").starts_with("True") ? to_row_major(bytes, array.dims, size)
                                                                      : std::string(bytes);
  for (std::size_t at = 0; type.starts_with('>') && at < array.data.size(); at += size)
    std::reverse(&array.data[at], &array.data[at] + size);
  return array;
}

std::vector<Array> read_safetensors(const std::filesystem::path& path) {
  const safetensors::Reader reader(path);
  std::vector<Array> arrays;
  for (const auto& [name, entry] : reader.header().tensors) {
    const std::optional<Element> element = find_element(&ElementInfo::safetensors, entry.dtype);
    if (!element)
      throw InvalidInput(fmt::format("{}: tensor {} has the dtype {}, which cannot be sent",
                                     printable(path.native()), quote(name), quote(entry.dtype)));
    arrays.push_back({name, *element, entry.shape, reader.read_bytes(entry)});
  }
  if (arrays.empty()) throw InvalidInput(printable(path.native()) + ": it holds no tensors");
  return arrays;
}

}  // namespace fullwarp::load
