#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace fullwarp::verify {

enum class Support : std::uint8_t { none, from_ptx, machine_code };

/// How code built for "sm_80", "sm_90a", "compute_90" or "8.6+PTX" runs on a card of capability "8.9".
[[nodiscard]] Support support_for(std::string_view capability, std::span<const std::string> architectures);

}  // namespace fullwarp::verify
