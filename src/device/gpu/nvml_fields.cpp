#include "device/gpu/nvml_fields.hpp"

#include <cstdlib>
#include <utility>

#include "device/gpu/nvml_structs.hpp"

namespace fullwarp::gpu::nvml {
namespace {

/// By nvmlValueType_t.
std::optional<double> number_in(const FieldValue& field) {
  switch (field.type) {
    case 0: return field.value.as_double;
    case 1: return field.value.as_unsigned;
    case 2:
    case 3:
    case 4: return static_cast<double>(field.value.as_long);
    case 5: return field.value.as_int;
    case 6: return field.value.as_short;
    default: return std::nullopt;
  }
}

}  // namespace

FieldAnswer read_field(const Card& card, Field field) {
  FieldValue answer{};
  answer.field = static_cast<unsigned>(field);
  if (const int status = call("nvmlDeviceGetFieldValues", card.handle(), 1, &answer); status != kSuccess)
    return {status};
  return {answer.status, answer.status == kSuccess ? number_in(answer) : std::nullopt};
}

std::optional<SlowdownFields> slowdown_fields(const std::string& driver_version) {
  char* rest = nullptr;
  const long branch = std::strtol(driver_version.c_str(), &rest, 10);
  const long release = *rest == '.' ? std::strtol(rest + 1, nullptr, 10) : 0;
  if (branch < 575) return std::nullopt;
  if (std::pair(branch, release) < std::pair(580L, 82L))
    return SlowdownFields{Field::thermal_slowdown_before_580_82,
                          Field::hardware_thermal_slowdown_before_580_82, Field::power_brake_before_580_82};
  return SlowdownFields{Field::thermal_slowdown, Field::hardware_thermal_slowdown, Field::power_brake};
}

}  // namespace fullwarp::gpu::nvml
