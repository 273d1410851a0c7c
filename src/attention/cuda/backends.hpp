#pragma once

#include "attention/cuda/plan.hpp"
#include "attention/problem.hpp"
#include "device/gpu/launch.hpp"
#include "fullwarp/core/allocator.hpp"

// Each queues its work on the current device.
namespace fullwarp::attn {

void math_on_gpu(const Problem& problem, Stream stream, Allocator& allocator);

void flash_on_gpu(const Problem& asked, KernelFamily family, Stream stream, Allocator& allocator);

/// With no keys at all: zeros, and a log-sum-exp of minus infinity.
void attend_to_nothing_on_gpu(const Problem& problem, Stream stream);

/// The compiled kernel for an entry of the tile table.
[[nodiscard]] gpu::Kernel flash_kernel(std::size_t tile_index, DType dtype);

/// Runs one chosen plan, which lets tests and the tile benchmark reach every entry of the table.
void launch_flash(const Problem& problem, const Plan& plan, const gpu::Kernel& kernel, Stream stream,
                  Allocator& allocator);

}  // namespace fullwarp::attn
