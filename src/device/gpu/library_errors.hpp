#pragma once

#include "fullwarp/core/error.hpp"

namespace fullwarp::gpu {

/// cuBLAS or NCCL cannot be loaded.
class MissingLibrary : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

/// cuBLAS has no such product for this card.
class CublasRefusal : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

}  // namespace fullwarp::gpu
