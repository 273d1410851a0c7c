# Gives `target` a function, `std::string_view <function>()`, that returns the bytes of `file`.
function(fullwarp_embed target function file)
  get_filename_component(file ${file} ABSOLUTE)
  fullwarp_embed_after(${target} ${function} ${file} ${file})
endfunction()

# The same for the file that another target builds.
function(fullwarp_embed_target target function built)
  fullwarp_embed_after(${target} ${function} $<TARGET_FILE:${built}> ${built})
endfunction()

function(fullwarp_embed_after target function file dependency)
  string(MAKE_C_IDENTIFIER ${function} name)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.cpp)
  add_custom_command(OUTPUT ${source} DEPENDS ${dependency} ${CMAKE_CURRENT_FUNCTION_LIST_FILE} VERBATIM COMMAND ${CMAKE_COMMAND}
    -Dfunction=${function} -Dfile=${file} -Dsource=${source} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  target_sources(${target} PRIVATE ${source})
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  string(MAKE_C_IDENTIFIER ${function} name)
  string(REGEX MATCH "(.*)::(.*)" ignored ${function})
  set(space ${CMAKE_MATCH_1})
  set(getter ${CMAKE_MATCH_2})
  file(SIZE ${file} size)
  string(CONFIGURE [[
#include <string_view>
asm(".pushsection .rodata\n.globl embedded_@name@\n.hidden embedded_@name@\n"
    "embedded_@name@: .incbin \"@file@\"\n.byte 0\n.popsection");
extern "C" const char embedded_@name@[];
namespace @space@ {
std::string_view @getter@() { return {embedded_@name@, @size@}; }
}
]] text @ONLY)
  # ccache does not see what .incbin reads.
  file(SHA256 ${file} hash)
  file(WRITE ${source} "${text}static_assert(true, \"${hash}\");\n")
endif()
