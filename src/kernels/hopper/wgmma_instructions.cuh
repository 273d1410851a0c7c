#pragma once

#include <boost/preprocessor/arithmetic/add.hpp>
#include <boost/preprocessor/control/expr_if.hpp>
#include <boost/preprocessor/repetition/enum.hpp>
#include <boost/preprocessor/repetition/repeat.hpp>
#include <boost/preprocessor/stringize.hpp>
#include <cstdint>

#include "kernels/fragment.cuh"

namespace fullwarp::kernels {

/// One 64 x kColumns x 16 product, with the left operand in shared memory or in registers.
/// The first form may transpose both operands; the second always transposes its right one.
/// Inline PTX has to name each accumulator register, so macros write the specialisations.
template <class T, int kColumns>
struct Wgmma;

// clang-format off
#define FULLWARP_PLACEHOLDER(z, index, unused) BOOST_PP_EXPR_IF(index, ", ") "%" BOOST_PP_STRINGIZE(index)
#define FULLWARP_ACCUMULATOR(z, index, unused) "+f"(sum.values[index])
#define FULLWARP_INPUT(registers, index) "%" BOOST_PP_STRINGIZE(BOOST_PP_ADD(registers, index))
#define FULLWARP_WGMMA_START(type, columns, registers)                                    \
  "{ .reg .pred add;\nsetp.ne.b32 add, " FULLWARP_INPUT(registers, 0) ", 0;\n"            \
  "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type                   \
  " {" BOOST_PP_REPEAT(registers, FULLWARP_PLACEHOLDER, ~) "}, "

#define FULLWARP_WGMMA_FOR(T, type, columns, registers)                                                     \
  template <>                                                                                               \
  struct Wgmma<T, columns> {                                                                                \
    template <int kTransposed = 0>                                                                          \
    static __device__ __forceinline__ void from_shared(Accumulator<columns>& sum, std::uint64_t left,       \
                                                       std::uint64_t right, bool add) {                     \
      asm volatile(FULLWARP_WGMMA_START(type, columns, registers)                                           \
                   FULLWARP_INPUT(registers, 1) ", " FULLWARP_INPUT(registers, 2) ", add, 1, 1, "           \
                   FULLWARP_INPUT(registers, 3) ", " FULLWARP_INPUT(registers, 3) "; }"                     \
                   : BOOST_PP_ENUM(registers, FULLWARP_ACCUMULATOR, ~)                                      \
                   : "r"(static_cast<int>(add)), "l"(left), "l"(right), "n"(kTransposed));                  \
    }                                                                                                       \
    static __device__ __forceinline__ void from_registers(Accumulator<columns>& sum,                        \
                                                          const std::uint32_t (&left)[4],                   \
                                                          std::uint64_t right, bool add) {                  \
      asm volatile(FULLWARP_WGMMA_START(type, columns, registers)                                           \
                   "{" FULLWARP_INPUT(registers, 1) ", " FULLWARP_INPUT(registers, 2) ", "                  \
                   FULLWARP_INPUT(registers, 3) ", " FULLWARP_INPUT(registers, 4) "}, "                     \
                   FULLWARP_INPUT(registers, 5) ", add, 1, 1, 1; }"                                         \
                   : BOOST_PP_ENUM(registers, FULLWARP_ACCUMULATOR, ~)                                      \
                   : "r"(static_cast<int>(add)), "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]),    \
                     "l"(right));                                                                           \
    }                                                                                                       \
  };

#define FULLWARP_WGMMA(columns, registers)                  \
  FULLWARP_WGMMA_FOR(__half, "f16", columns, registers)     \
  FULLWARP_WGMMA_FOR(__nv_bfloat16, "bf16", columns, registers)

FULLWARP_WGMMA(64, 32)
FULLWARP_WGMMA(128, 64)
FULLWARP_WGMMA(192, 96)
FULLWARP_WGMMA(256, 128)
// clang-format on

#undef FULLWARP_WGMMA
#undef FULLWARP_WGMMA_FOR
#undef FULLWARP_WGMMA_START
#undef FULLWARP_INPUT
#undef FULLWARP_ACCUMULATOR
#undef FULLWARP_PLACEHOLDER

}  // namespace fullwarp::kernels
