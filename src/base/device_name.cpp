#include "base/device_name.hpp"

#include <fmt/core.h>

#include <charconv>

#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {

std::string name_of(Device device) { return device.is_cuda() ? fmt::format("cuda:{}", device.index) : "cpu"; }

Device parse_device(std::string_view text) {
  constexpr std::string_view kPrefix = "cuda:";
  const std::string name = to_lower(trim(text));
  if (name == "cpu") return Device::cpu();
  if (name == "cuda") return Device::cuda();
  if (name.starts_with(kPrefix)) {
    const char* last = name.data() + name.size();
    int index = 0;
    const auto [end, error] = std::from_chars(name.data() + kPrefix.size(), last, index);
    if (error == std::errc() && end == last && index >= 0) return Device::cuda(index);
  }
  throw InvalidInput(fmt::format("unknown device {}. Choose from cpu, cuda, cuda:N", quote(text)));
}

}  // namespace fullwarp
