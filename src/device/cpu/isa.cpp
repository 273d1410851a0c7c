#include "device/cpu/isa.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdlib>

#include "base/names.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::cpu {
namespace {

constexpr auto kNames =
    std::to_array<Named<Isa>>({{"baseline", Isa::baseline}, {"avx2", Isa::avx2}, {"avx512", Isa::avx512}});

Isa choose() {
  if (const char* asked = std::getenv("FULLWARP_CPU_ISA"); asked != nullptr && *asked != '\0') {
    const Isa isa = value_in(kNames, "FULLWARP_CPU_ISA", asked);
    if (!is_supported(isa))
      throw Unsupported(fmt::format("FULLWARP_CPU_ISA asks for {}, which this CPU lacks", asked));
    return isa;
  }
  if (is_supported(Isa::avx512)) return Isa::avx512;
  return is_supported(Isa::avx2) ? Isa::avx2 : Isa::baseline;
}

}  // namespace

bool is_supported(Isa isa) {
#if defined(__x86_64__)
  const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  if (isa == Isa::avx2) return avx2;
  if (isa == Isa::avx512) {
    return avx2 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw");
  }
#endif
  return isa == Isa::baseline;
}

Isa chosen_isa() {
  static const Isa isa = choose();
  return isa;
}

std::string name_of(Isa isa) { return name_in(kNames, isa); }

}  // namespace fullwarp::cpu
