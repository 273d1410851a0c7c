fullwarp_folder(USES tensor CUDA_ONLY gpu_stopwatch.cpp)

file(GLOB_RECURSE hashed CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/* ${PROJECT_SOURCE_DIR}/include/*)
add_custom_command(OUTPUT source_hash.cpp DEPENDS ${hashed} COMMAND ${CMAKE_COMMAND}
  -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=source_hash.cpp -P ${PROJECT_SOURCE_DIR}/cmake/WriteSourceHash.cmake)
target_sources(${target} PRIVATE source_hash.cpp)
