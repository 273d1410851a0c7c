#pragma once

#include "attention/problem.hpp"
#include "device/cpu/isa.hpp"
#include "fullwarp/core/allocator.hpp"

namespace fullwarp::attn {

struct CpuResources {
  Allocator& allocator;
  int threads = 1;
  cpu::Isa isa = cpu::chosen_isa();
};

void flash_on_cpu(const Problem& problem, const CpuResources& resources);
void math_on_cpu(const Problem& problem, const CpuResources& resources);

}  // namespace fullwarp::attn
