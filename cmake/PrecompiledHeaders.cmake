# Parsing the standard headers takes a second and a half for each unit. Only GCC's builds precompile them, so that
# Clang's still find a missing include.

function(fullwarp_precompile name options)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    return()
  endif()
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE fullwarp_settings)
  target_compile_options(${name} PRIVATE ${options})
  foreach(header algorithm array atomic charconv chrono cmath condition_variable deque filesystem functional list map
      memory mutex optional random set span string thread unordered_map variant vector fmt/core.h ${ARGN})
    target_precompile_headers(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
  endforeach()
endfunction()

function(fullwarp_use_precompiled target name)
  if(TARGET ${name})
    target_precompile_headers(${target} REUSE_FROM ${name})
  endif()
endfunction()

fullwarp_precompile(fullwarp_standard_headers $<$<CONFIG:Release>:-O1>)
