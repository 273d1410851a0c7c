#include "load/api/tensor_api.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::load {

bool is_version_number(std::string_view version) {
  // Any 18 digits fit an int64.
  return version.size() <= 18 &&
         std::ranges::all_of(version, [](char letter) { return letter >= '0' && letter <= '9'; });
}

void refuse_signature(const std::string& wanted, const std::vector<std::string>& known) {
  throw InvalidInput(fmt::format("the model has no signature {}; it has {}. Choose one with --signature",
                                 quote(wanted), join(known, ", ")));
}

void require_names(const std::vector<Array>& inputs) {
  if (std::ranges::any_of(inputs, [](const Array& input) { return input.name.empty(); }))
    throw InvalidInput("the input's name is not known. Give --input-name");
}

std::string raw_contents(const Array& array) {
  std::string raw = array.data;
  for (const std::string& text : array.strings) {
    const auto length = std::bit_cast<std::array<char, 4>>(static_cast<std::uint32_t>(text.size()));
    raw.append(length.data(), length.size()).append(text);
  }
  return raw;
}

}  // namespace fullwarp::load
