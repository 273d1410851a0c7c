#pragma once

// Marks logic that kernels run and that tests check without a GPU.
#ifdef __CUDACC__
#define FULLWARP_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define FULLWARP_HOST_DEVICE inline
#endif
