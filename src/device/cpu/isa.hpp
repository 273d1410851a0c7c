#pragma once

#include <cstdint>
#include <string>

namespace fullwarp::cpu {

/// The vector instructions that a kernel is compiled for. On Arm, the baseline is NEON.
enum class Isa : std::uint8_t { baseline, avx2, avx512 };

[[nodiscard]] bool is_supported(Isa isa);

/// The widest that this CPU has, or the one that FULLWARP_CPU_ISA names. Throws if it lacks that one.
[[nodiscard]] Isa chosen_isa();

[[nodiscard]] std::string name_of(Isa isa);

}  // namespace fullwarp::cpu
