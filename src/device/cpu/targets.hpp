#pragma once

// Include this before Highway. Its own dispatch needs its shared library, so we compile for the
// targets of `Isa` alone and choose among them ourselves.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR | HWY_BASELINE_TARGETS))

// Its assertions would need that library too.
#define HWY_IS_DEBUG_BUILD 0
// Arm has one target. This turns off the attributes for dispatch, which std::array's constructor would lack.
#ifdef __aarch64__
#define TOOLCHAIN_MISS_SYS_AUXV_H
#endif

#include "device/cpu/isa.hpp"

/// The copy of `name`, a function in a Highway namespace, that was compiled for `isa`.
#if defined(__x86_64__)
#define FULLWARP_FOR_ISA(isa, name)                      \
  ((isa) == ::fullwarp::cpu::Isa::avx512 ? &N_AVX3::name \
   : (isa) == ::fullwarp::cpu::Isa::avx2 ? &N_AVX2::name \
                                         : &HWY_STATIC_DISPATCH(name))
#else
#define FULLWARP_FOR_ISA(isa, name) (static_cast<void>(isa), &HWY_STATIC_DISPATCH(name))
#endif
