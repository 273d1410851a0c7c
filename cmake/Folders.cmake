# Each folder of src/ that has a CMakeLists.txt is one target. docs/architecture.md has the rules.

# Adds a layer: its folders may use those of the earlier layers, and not each other.
function(fullwarp_add_layer)
  foreach(folder ${ARGN})
    add_subdirectory(${folder})
  endforeach()
  set_property(GLOBAL APPEND PROPERTY FULLWARP_LOWER_FOLDERS ${ARGN})
endfunction()

function(fullwarp_target_of folder result)
  string(MAKE_C_IDENTIFIER fullwarp_${folder} target)
  set(${result} ${target} PARENT_SCOPE)
endfunction()

# The files below the current folder, except those in a folder that is a target of its own.
function(fullwarp_own_files result)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp *.hpp *.cu *.cuh)
  file(GLOB_RECURSE lists RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CMakeLists.txt)
  list(REMOVE_ITEM lists CMakeLists.txt)
  foreach(list ${lists})
    cmake_path(GET list PARENT_PATH inner)
    list(FILTER files EXCLUDE REGEX ^${inner}/)
  endforeach()
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# Compiles these files one by one, with further options. It must come before they are added to a target.
function(fullwarp_compile_with options)
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS ${options})
  set_source_files_properties(${ARGN} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# Adds files to a target, and compiles them as one unit: most of a small file's time goes to its headers and
# their templates. CMake's own unity builds write absolute paths, which keep two checkouts from sharing ccache.
function(fullwarp_add_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 arg BY_SUBFOLDER "" "")
  foreach(source ${arg_UNPARSED_ARGUMENTS})
    get_source_file_property(options ${source} COMPILE_OPTIONS)
    get_source_file_property(unit ${source} UNITY_GROUP)
    if(options)
      target_sources(${target} PRIVATE ${source})
      continue()
    endif()
    if(NOT unit AND NOT arg_BY_SUBFOLDER AND NOT FULLWARP_SMALL_UNITS)
      set(unit "")
    elseif(NOT unit)
      cmake_path(GET source PARENT_PATH unit)
    endif()
    string(MAKE_C_IDENTIFIER ${target}/${unit} unit)
    string(REGEX REPLACE "_$" "" unit ${unit})
    list(APPEND units ${unit})
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${source})
    string(REGEX REPLACE "^(src|tests|python)/(.*)" "#include \"\\2\"\n" line ${path})
    string(APPEND text_of_${unit} ${line})
  endforeach()
  list(REMOVE_DUPLICATES units)
  foreach(unit ${units})
    file(CONFIGURE OUTPUT ${unit}.unit.cpp CONTENT ${text_of_${unit}})
    target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${unit}.unit.cpp)
  endforeach()
endfunction()

# Stops the build at an include of a folder that the target does not use.
function(fullwarp_check_includes target folder uses files)
  string(REGEX MATCH "^[^/]+" top ${folder})
  get_property(lower GLOBAL PROPERTY FULLWARP_LOWER_FOLDERS)
  set(reach ${folder})
  foreach(used ${uses})
    string(REGEX MATCH "^[^/]+" used_top ${used})
    fullwarp_target_of(${used} used_target)
    if(NOT TARGET ${used_target} OR NOT (used_top IN_LIST lower OR used_top STREQUAL top
        OR "${top}>${used_top}" IN_LIST FULLWARP_USES_WITHIN_A_LAYER))
      message(FATAL_ERROR "src/${folder} cannot use ${used}, which is not below it. See docs/architecture.md.")
    endif()
    get_target_property(further ${used_target} FULLWARP_REACH)
    list(APPEND reach ${further})
  endforeach()
  list(REMOVE_DUPLICATES reach)
  set_target_properties(${target} PROPERTIES FULLWARP_REACH "${reach}")

  set(script ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
  add_custom_command(OUTPUT includes.checked DEPENDS ${files} ${script} COMMENT "Checking the includes of ${folder}" VERBATIM
    COMMAND ${CMAKE_COMMAND} -Dsrc=${PROJECT_SOURCE_DIR}/src -Dfolder=${folder} "-Dreach=${reach}" "-Dfiles=${files}" -P ${script}
    COMMAND ${CMAKE_COMMAND} -E touch includes.checked)
  # As a source of the target, the check would make it wait until all that it uses is compiled and linked.
  add_custom_target(${target}_includes DEPENDS includes.checked)
  add_dependencies(${target} ${target}_includes)
endfunction()

# Makes the current folder a target, and names it in the variable `target`.
#   USES       the folders of src/ that it includes, and through them the ones that they use
#   LINKS      other libraries
#   OPTIMIZE   for a Release build. The default is -O1: little code is hot, and that compiles twice as fast.
#   CUDA_ONLY  files to leave out of a build without CUDA, as all .cu files are
#   WITHOUT    files to leave out
#   TYPE       STATIC by default
function(fullwarp_folder)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "OPTIMIZE;TYPE" "USES;LINKS;CUDA_ONLY;WITHOUT")
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  fullwarp_target_of(${folder} target)
  set(target ${target} PARENT_SCOPE)
  fullwarp_own_files(files)
  set(sources ${files})
  list(FILTER sources INCLUDE REGEX "[.](cpp|cu)$")
  if(NOT FULLWARP_WITH_CUDA)
    list(FILTER sources EXCLUDE REGEX "[.]cu$")
    list(APPEND arg_WITHOUT ${arg_CUDA_ONLY})
  endif()
  list(REMOVE_ITEM sources "" ${arg_WITHOUT})
  list(APPEND arg_TYPE STATIC)
  list(APPEND arg_OPTIMIZE -O1)
  list(GET arg_TYPE 0 type)
  list(GET arg_OPTIMIZE 0 optimize)

  foreach(source ${sources})
    get_source_file_property(options ${source} COMPILE_OPTIONS)
    if(source MATCHES "[.]cu$" AND NOT options)
      fullwarp_compile_with("${FULLWARP_PLAIN_ARCHITECTURES}" ${source})
    endif()
  endforeach()

  add_library(${target} ${type})
  fullwarp_add_sources(${target} ${sources})
  # GCC accepts headers that were precompiled with another -O, and then crashes.
  if(optimize STREQUAL -O1)
    fullwarp_use_precompiled(${target} fullwarp_standard_headers)
  endif()
  target_compile_options(${target} PRIVATE $<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:${optimize}>)
  target_link_libraries(${target} PUBLIC fullwarp_settings PRIVATE ${arg_LINKS})
  foreach(used ${arg_USES})
    fullwarp_target_of(${used} used_target)
    target_link_libraries(${target} PUBLIC ${used_target})
  endforeach()
  fullwarp_check_includes(${target} ${folder} "${arg_USES}" "${files}")
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF)
endfunction()
