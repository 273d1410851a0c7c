# Run at build time: fails if one of `files`, in src/`folder`, includes a folder that is not in `reach`.
cmake_minimum_required(VERSION 3.25)

foreach(file ${files})
  file(STRINGS ${src}/${folder}/${file} lines REGEX "^#include \"")
  foreach(line ${lines})
    string(REGEX REPLACE "^#include \"([^\"]+)\".*" "\\1" included "${line}")
    # A public header belongs to the folder of its name. The element type is a plain enum that any folder may name.
    string(REGEX REPLACE "^fullwarp/(core/|tensor/dtype)" base/ owner ${included})
    string(REGEX REPLACE "^fullwarp/" "" owner ${owner})
    while(owner AND NOT EXISTS ${src}/${owner}/CMakeLists.txt)
      cmake_path(GET owner PARENT_PATH owner)
    endwhile()
    if(owner AND NOT owner IN_LIST reach)
      message(SEND_ERROR "src/${folder}/${file} includes ${included}, but src/${folder}/CMakeLists.txt does not use ${owner}.")
    endif()
  endforeach()
endforeach()
