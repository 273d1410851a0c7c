# Gives `target` a function, `std::string_view <function>()`, that returns the bytes of `file`.
function(fullwarp_embed target header function file)
  get_filename_component(file ${file} ABSOLUTE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(MAKE_C_IDENTIFIER ${function} name)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include "@header@"
#pragma GCC diagnostic ignored "-Woverlength-strings"
std::string_view @function@() {
  static constexpr char kBytes[] = "@bytes@";
  return {kBytes, sizeof kBytes - 1};
}
]])
  target_sources(${target} PRIVATE ${source})
endfunction()
