cmake_minimum_required(VERSION 3.25)

function(fullwarp_write_embedded source function file)
  string(MAKE_C_IDENTIFIER ${function} name)
  string(REGEX MATCH "(.*)::(.*)" ignored ${function})
  set(space ${CMAKE_MATCH_1})
  set(getter ${CMAKE_MATCH_2})
  file(SIZE ${file} size)
  # The build does not see what .incbin reads, so the source must change with it.
  file(SHA256 ${file} hash)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include <string_view>
static_assert(true, "@hash@");
asm(".pushsection .rodata\n.globl embedded_@name@\n.hidden embedded_@name@\n"
    "embedded_@name@: .incbin \"@file@\"\n.byte 0\n.popsection");
extern "C" const char embedded_@name@[];
namespace @space@ {
std::string_view @getter@() { return {embedded_@name@, @size@}; }
}
]])
endfunction()

# Gives `target` a function, `std::string_view <function>()`, that returns the bytes of `file`.
function(fullwarp_embed target function file)
  get_filename_component(file ${file} ABSOLUTE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  string(MAKE_C_IDENTIFIER ${function} name)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.cpp)
  fullwarp_write_embedded(${source} ${function} ${file})
  target_sources(${target} PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# The same for the file that another target builds.
function(fullwarp_embed_target target function built)
  string(MAKE_C_IDENTIFIER ${function} name)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.cpp)
  add_custom_target(${built}_embedded DEPENDS ${built} BYPRODUCTS ${source} COMMENT "Embedding ${built}"
    COMMAND ${CMAKE_COMMAND} -Dfunction=${function} -Dfile=$<TARGET_FILE:${built}> -Dsource=${source}
      -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  target_sources(${target} PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  fullwarp_write_embedded(${source} ${function} ${file})
endif()
