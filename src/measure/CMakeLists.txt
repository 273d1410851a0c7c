fullwarp_folder(USES tensor CUDA_ONLY gpu_stopwatch.cpp)

add_custom_target(fullwarp_source_hash BYPRODUCTS source_hash.cpp COMMENT "Hashing the sources" COMMAND ${CMAKE_COMMAND}
  -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=source_hash.cpp -P ${PROJECT_SOURCE_DIR}/cmake/WriteSourceHash.cmake)
target_sources(${target} PRIVATE source_hash.cpp)
