find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The wheel of `make package` has the stable ABI. For that nanobind keeps its core in a package of its own, and
# shares libstdc++ with it. Any other build is for one Python, and needs nothing at run time.
if(SKBUILD_SABI_VERSION)
  nanobind_add_module(_core BACKEND_MODULE nanobind_backend NB_SUPPRESS_WARNINGS NOMINSIZE)
else()
  nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE)
  fullwarp_link_self_contained(_core)
endif()
fullwarp_own_files(files)
fullwarp_check_includes(_core ../python "attention/sweep;link" "${files}")
list(FILTER files INCLUDE REGEX "[.]cpp$")
fullwarp_add_sources(_core ${files})
target_include_directories(_core PRIVATE .)
target_link_libraries(_core PRIVATE fullwarp_attention_sweep fullwarp_link)
# Our CUDA runtime and libstdc++ must not stand in for PyTorch's.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  install(TARGETS _core DESTINATION fullwarp)
  return()
endif()

# In a build tree the package lies beside the command, which looks for it there.
set(package ${PROJECT_BINARY_DIR}/python/fullwarp)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/fullwarp fullwarp/*.py fullwarp/link/*.py
  fullwarp/*.pyi fullwarp/py.typed)
foreach(name ${sources})
  add_custom_command(OUTPUT ${package}/${name} DEPENDS fullwarp/${name}
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/fullwarp/${name} ${package}/${name})
  list(APPEND copies ${package}/${name})
endforeach()
add_custom_target(fullwarp_package ALL DEPENDS ${copies})
