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
  add_custom_command(OUTPUT ${source} DEPENDS ${dependency} COMMAND ${CMAKE_COMMAND}
    -Dfunction=${function} -Dfile=${file} -Dsource=${source} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  target_sources(${target} PRIVATE ${source})
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(REGEX MATCH "(.*)::(.*)" ignored ${function})
  file(WRITE ${source} "#include <string_view>
#pragma GCC diagnostic ignored \"-Woverlength-strings\"
namespace ${CMAKE_MATCH_1} {
std::string_view ${CMAKE_MATCH_2}() {
  static constexpr char kBytes[] = \"${bytes}\";
  return {kBytes, sizeof kBytes - 1};
}
}
")
endif()
