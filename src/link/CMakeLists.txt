if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  fullwarp_compile_with(-mavx2 wire/checksum_avx2.cpp)
else()
  set(unused wire/checksum_avx2.cpp)
endif()
fullwarp_folder(USES tensor OPTIMIZE -O3 WITHOUT ${unused} CUDA_ONLY pool/gpu_backing.cpp)

add_subdirectory(command)
