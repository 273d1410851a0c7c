#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "device/gpu/nvml_calls.hpp"

// The structs of nvml.h that tell a card's health, each under the name that it has there.
namespace fullwarp::gpu::nvml {

/// nvmlGpuFabricInfo_t
struct FabricRegistration {
  std::array<unsigned char, 16> cluster_uuid{};
  int status = 0;
  unsigned clique = 0;
  unsigned char state = 0;
};

/// nvmlGpuFabricInfo_v3_t. Version 2 ends before the summary.
struct FabricInfo {
  unsigned version = 0;
  FabricRegistration registration{};
  unsigned health_mask = 0;
  unsigned char health_summary = 0;
};

/// nvmlEccSramErrorStatus_v1_t
struct SramErrorStatus {
  unsigned version;
  unsigned long long lifetime_parity, lifetime_secded, lifetime_corrected;
  unsigned long long volatile_parity, volatile_secded, volatile_corrected;
  std::array<unsigned long long, 5> lifetime_by_unit;
  unsigned threshold_exceeded;
};

/// nvmlRepairStatus_v1_t
struct RepairStatus {
  unsigned version, channel_pending, tpc_pending;
};

/// nvmlMarginTemperature_v1_t
struct ThermalMargin {
  unsigned version;
  int degrees;
};

/// nvmlGridLicensableFeature_t
struct LicensableFeature {
  int code;
  unsigned is_licensed;
  std::array<char, 128> license_info, product_name;
  unsigned is_enabled;
  std::array<unsigned, 4> expiry;
};

/// nvmlGridLicensableFeatures_t
struct LicensableFeatures {
  int is_supported;
  unsigned count;
  std::array<LicensableFeature, 3> features;
};

/// nvmlFieldValue_t
struct FieldValue {
  unsigned field, scope;
  long long timestamp, latency;
  int type, status;
  union {
    double as_double;
    int as_int;
    unsigned as_unsigned;
    long long as_long;
    unsigned short as_short;
  } value;
};

/// NVML_STRUCT_VERSION
constexpr unsigned version_of(std::size_t bytes, unsigned version) {
  return static_cast<unsigned>(bytes) | (version << 24U);
}

template <class Struct>
std::optional<Struct> query_versioned(void* card, const char* name, unsigned version) {
  Struct value{};
  value.version = version_of(sizeof value, version);
  return call(name, card, &value) == kSuccess ? std::optional(value) : std::nullopt;
}

}  // namespace fullwarp::gpu::nvml
