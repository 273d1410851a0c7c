#pragma once

#include <gtest/gtest.h>

#include "device/gpu/device.hpp"

/// Its suite's name must start with "Gpu", which gives it the CTest label.
#define FULLWARP_NEEDS_GPU() \
  if (::fullwarp::gpu::inventory().devices.empty()) GTEST_SKIP() << ::fullwarp::gpu::inventory().why_empty
