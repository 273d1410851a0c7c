if(FULLWARP_WITH_CUDA)
  set(unused gpu/device_without_cuda.cpp)
  set(cuda_runtime ${FULLWARP_CUDART} rt)
endif()
fullwarp_folder(USES base LINKS ${cuda_runtime} OPTIMIZE -O2 WITHOUT ${unused}
  CUDA_ONLY gpu/blas.cpp gpu/check.cpp gpu/cuda_libraries.cpp gpu/device_with_cuda.cpp gpu/driver.cpp gpu/launch.cpp
    gpu/memory.cpp gpu/nccl.cpp gpu/ordering.cpp gpu/square_product.cpp gpu/stream.cpp gpu/stream_gate.cpp
    gpu/tensor_map.cpp gpu/virtual_memory.cpp)
if(FULLWARP_WITH_CUDA)
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_definitions(${target} PRIVATE FULLWARP_CUDA_LIBRARY_DIR="${FULLWARP_CUDA_LIBRARY_DIR}")
endif()
