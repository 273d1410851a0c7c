# Compiler settings that every target of ours shares.

find_program(FULLWARP_CCACHE ccache)
if(FULLWARP_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let checkouts in different folders share the cache. Precompiled headers need the sloppiness.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
    CCACHE_SLOPPINESS=pch_defines,time_macros ${FULLWARP_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# Ninja starts two more compilers than there are cores, and they push each other out of the caches.
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_JOB_POOL_COMPILE)
  cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
  set_property(GLOBAL APPEND PROPERTY JOB_POOLS cores=${cores})
  set(CMAKE_JOB_POOL_COMPILE cores)
endif()

add_library(fullwarp_settings INTERFACE)
target_include_directories(fullwarp_settings INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
# Records are built with designated initialisers, which leave out the fields that are unknown.
target_compile_options(fullwarp_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wnon-virtual-dtor;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers;-Wno-deprecated-gpu-targets;-Xfatbin=-compress-all>")
# An object holds a whole folder, so the linker must be able to drop a part of it.
target_compile_options(fullwarp_settings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-ffunction-sections;-fdata-sections>")
target_link_options(fullwarp_settings INTERFACE LINKER:--gc-sections)
# GCC takes the files of a unit for headers, and then objects to their file-local types.
target_compile_options(fullwarp_settings INTERFACE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
# GCC collects its garbage from 128 MiB on, which takes a twentieth of its time.
target_compile_options(fullwarp_settings INTERFACE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=786432>)
if(FULLWARP_WERROR)
  target_compile_options(fullwarp_settings INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:-Werror>" "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 sees overlapping copies in `"text" + std::string` (its bug 105329).
  target_compile_options(fullwarp_settings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>")
endif()

# For the files that Highway vectorises. Unoptimised, they take minutes under a sanitizer or a debugger.
set(FULLWARP_VECTOR_OPTIONS $<IF:$<CONFIG:Release>,-O3,-O2>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # With a user's -march=native, Highway would compile one instruction set, and not the one that a record names.
  list(APPEND FULLWARP_VECTOR_OPTIONS -mno-avx)
endif()

if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  target_compile_options(fullwarp_settings INTERFACE -fsanitize-coverage-allowlist=../tests/fuzz/parsers.txt)
endif()

# Only glibc stays dynamic, so a binary starts on other machines.
function(fullwarp_link_self_contained target)
  # The sanitizers must be able to stand in for what libstdc++ defines.
  if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize=)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:--as-needed)
  endif()
endfunction()

# A plain CUDA program that knows nothing of fullwarp.
function(fullwarp_add_cuda_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${FULLWARP_CUDART} Threads::Threads ${CMAKE_DL_LIBS} rt)
  target_compile_options(${name} PRIVATE -Wno-deprecated-gpu-targets)
  fullwarp_set_architectures(${name} "${FULLWARP_PLAIN_ARCHITECTURES}")
endfunction()
