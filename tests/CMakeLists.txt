find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

set(link_tests link/batcher_test.cpp link/channel_test.cpp link/frame_test.cpp link/isolation_test.cpp
  link/pool_test.cpp link/stall_test.cpp link/weights_test.cpp)
# They need only the library, so that the `tsan` preset builds little.
add_executable(fullwarp_link_tests EXCLUDE_FROM_ALL)
target_include_directories(fullwarp_link_tests PRIVATE .)
target_link_libraries(fullwarp_link_tests PRIVATE fullwarp_link GTest::gmock GTest::gtest_main rapidcheck)
target_compile_options(fullwarp_link_tests PRIVATE -O0)
fullwarp_add_sources(fullwarp_link_tests ${link_tests})

file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
if(NOT FULLWARP_WITH_CUDA)
  list(FILTER tests EXCLUDE REGEX "/gpu_(stopwatch_|probes_)?test.cpp$")
endif()
list(FILTER tests EXCLUDE REGEX "^gpu_simulator/")
set(attention_tests ${tests})
list(FILTER attention_tests INCLUDE REGEX "^attention/")
list(REMOVE_ITEM tests ${attention_tests})

fullwarp_precompile(fullwarp_test_headers -O0 gmock/gmock.h rapidcheck.h)
if(TARGET fullwarp_test_headers)
  target_link_libraries(fullwarp_test_headers PRIVATE GTest::gmock)
endif()
function(fullwarp_compile_as_tests target)
  if(FULLWARP_WITH_CUDA)
    target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  endif()
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${target} PRIVATE fullwarp_settings GTest::gmock rapidcheck)
  fullwarp_use_precompiled(${target} fullwarp_test_headers)
  # The headers were compiled with -fPIC, and CMake would give a program -fPIE.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${target} PRIVATE -fPIC -O0)
endfunction()

# Two programs link these: one for the real devices, and one for the simulated GPU.
add_library(fullwarp_attention_tests OBJECT support/reference_attention.cpp)
fullwarp_add_sources(fullwarp_attention_tests BY_SUBFOLDER ${attention_tests}
  support/attention_fixture.cpp support/feature_case.cpp support/feature_fixture.cpp)
fullwarp_compile_as_tests(fullwarp_attention_tests)
target_link_libraries(fullwarp_attention_tests PUBLIC fullwarp_attention_sweep)
# Only the reference is worth optimising.
set_source_files_properties(support/reference_attention.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

add_executable(fullwarp_tests)
fullwarp_add_sources(fullwarp_tests BY_SUBFOLDER ${tests})
fullwarp_compile_as_tests(fullwarp_tests)
target_link_libraries(fullwarp_tests PRIVATE fullwarp_attention_tests fullwarp_cli fullwarp_jobs_agent GTest::gtest_main)
fullwarp_link_self_contained(fullwarp_tests)
fullwarp_embed(fullwarp_tests fullwarp::verify::two_v100_results verify/made-up-two-v100.jsonl)
fullwarp_embed(fullwarp_tests fullwarp::survey::h100_survey golden/survey-schema-1.jsonl)

if(FULLWARP_WITH_CUDA)
  add_subdirectory(gpu_simulator)
endif()

# Every build compiles these, so that they keep up with the code; only the `asan` preset can link them.
add_library(fullwarp_fuzz_targets OBJECT)
fullwarp_add_sources(fullwarp_fuzz_targets fuzz/main.cpp fuzz/targets.cpp fuzz/wire.cpp)
target_include_directories(fullwarp_fuzz_targets PRIVATE .)
target_link_libraries(fullwarp_fuzz_targets PRIVATE fullwarp_settings)
target_compile_options(fullwarp_fuzz_targets PRIVATE -O0)
if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(fullwarp_fuzz)
  target_link_libraries(fullwarp_fuzz PRIVATE fullwarp_fuzz_targets fullwarp_cli -fsanitize=fuzzer)
endif()

# NVIDIA's headers come from requirements-dev.txt, so their versions are fixed and a missing one stops the build.
if(FULLWARP_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_library(fullwarp_abi_check OBJECT device/abi_check.cpp)
  target_include_directories(fullwarp_abi_check SYSTEM PRIVATE ${Python_SITEARCH}/nvidia/cu13/include ${Python_SITEARCH}/nvidia/nccl/include)
  target_link_libraries(fullwarp_abi_check PRIVATE fullwarp_settings)
  target_compile_options(fullwarp_abi_check PRIVATE -O0 -Wno-deprecated-declarations)
endif()

add_library(fullwarp_fake_nvml SHARED support/fake_nvml.cpp)
target_link_libraries(fullwarp_fake_nvml PRIVATE fullwarp_settings)
target_compile_options(fullwarp_fake_nvml PRIVATE -O0)
set_target_properties(fullwarp_fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY fake_nvml
  CXX_VISIBILITY_PRESET default)

add_library(fullwarp_missing_name_cache SHARED support/missing_name_cache.cpp)
target_link_libraries(fullwarp_missing_name_cache PRIVATE fullwarp_settings ${CMAKE_DL_LIBS})
target_compile_options(fullwarp_missing_name_cache PRIVATE -O0)
set_target_properties(fullwarp_missing_name_cache PROPERTIES CXX_VISIBILITY_PRESET default)

add_library(fullwarp_fake_cuda SHARED support/fake_cuda.cpp support/fake_memory.cpp support/fake_streams.cpp)
target_include_directories(fullwarp_fake_cuda PUBLIC .)
target_link_libraries(fullwarp_fake_cuda PRIVATE fullwarp_settings ${CMAKE_DL_LIBS})
set_target_properties(fullwarp_fake_cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY fake_cuda
  CXX_VISIBILITY_PRESET default)
add_custom_command(TARGET fullwarp_fake_cuda POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 fake_cuda/libcupti.so.13)
add_executable(fake_job support/fake_job.cpp)
target_link_libraries(fake_job PRIVATE fullwarp_fake_cuda fullwarp_settings)
set_target_properties(fake_job PROPERTIES RUNTIME_OUTPUT_DIRECTORY fake_cuda)
if(FULLWARP_WITH_CUDA)
  fullwarp_add_cuda_program(ordering_job support/ordering_job.cu)
  fullwarp_add_cuda_program(threaded_job support/threaded_job.cu)
endif()

set(limit TIMEOUT 300)
set(seeded ENVIRONMENT RC_PARAMS=seed=1234)
gtest_discover_tests(fullwarp_tests TEST_FILTER -Gpu* NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST PROPERTIES ${limit} ${seeded})
gtest_discover_tests(fullwarp_tests TEST_FILTER Gpu* NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST PROPERTIES ${limit} LABELS gpu)

# The tests above use the widest instructions that the CPU has.
foreach(isa baseline avx2)
  add_test(NAME Cpu/Attention.On_${isa} COMMAND fullwarp_tests --gtest_filter=Cpu/*)
  set_tests_properties(Cpu/Attention.On_${isa} PROPERTIES ${limit}
    ENVIRONMENT FULLWARP_CPU_ISA=${isa} SKIP_REGULAR_EXPRESSION "which this CPU lacks")
endforeach()
