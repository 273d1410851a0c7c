fullwarp_compile_with("${FULLWARP_VECTOR_OPTIONS}" cpu/kernels.cpp)
fullwarp_compile_with("${FULLWARP_HOPPER_ARCHITECTURES}" cuda/hopper/kernel.cu cuda/hopper/backward/kernel.cu)
fullwarp_compile_with("${FULLWARP_MMA_ARCHITECTURES}" cuda/mma/kernel.cu cuda/mma/backward/kernel.cu)
fullwarp_compile_with("${FULLWARP_MMA_OR_HOPPER_ARCHITECTURES}" cuda/decode/kernel.cu)
fullwarp_folder(USES kernels OPTIMIZE -O2 CUDA_ONLY cuda/flash.cpp cuda/math.cpp cuda/sequences.cpp
  cuda/backward/launch.cpp cuda/decode/launch.cpp)

add_subdirectory(results)
add_subdirectory(sweep)
add_subdirectory(command)
