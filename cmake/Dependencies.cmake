# Every dependency is used as headers or as an archive, so that nothing but glibc is needed at run time.

# Inside the environment of environment.yml, the system's own headers would not suit its compiler.
if(DEFINED ENV{CONDA_PREFIX} AND EXISTS $ENV{CONDA_PREFIX}/share/cmake/CLI11)
  list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX} $ENV{CONDA_PREFIX}/debian/usr)
  set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)
  set(FULLWARP_ALLOW_MISSING ON)
endif()

set(missing "")
set(FULLWARP_DEPENDENCY_INCLUDES "")
foreach(header fmt/format.h CLI/CLI.hpp nlohmann/json.hpp hwy/highway.h boost/math/distributions/binomial.hpp
    boost/regex/v5/regex.hpp boost/beast/http/basic_parser.hpp toml++/toml.h pugixml.hpp openssl/ssl.h
    nghttp2/nghttp2.h event2/http.h sqlite3.h xxhash.h)
  string(MAKE_C_IDENTIFIER "FULLWARP_DIR_OF_${header}" folder)
  find_path(${folder} ${header})
  if(${folder})
    list(APPEND FULLWARP_DEPENDENCY_INCLUDES ${${folder}})
  else()
    list(APPEND missing ${header})
  endif()
endforeach()

find_path(FULLWARP_PROTOZERO protozero/pbf_writer.hpp)
find_path(FULLWARP_STB stb/stb_image_resize.h)
find_file(FULLWARP_CHART_JS NAMES chart.min.js chart.umd.js PATH_SUFFIXES share/javascript/chart.js)
foreach(name PROTOZERO STB CHART_JS)
  if(NOT FULLWARP_${name} AND FULLWARP_ALLOW_MISSING)
    message(NOTICE "fullwarp: FULLWARP_${name} is not found. docs/installing.md says what this build will lack.")
  elseif(NOT FULLWARP_${name})
    list(APPEND missing FULLWARP_${name})
  elseif(IS_DIRECTORY ${FULLWARP_${name}})
    list(APPEND FULLWARP_DEPENDENCY_INCLUDES ${FULLWARP_${name}})
  endif()
endforeach()

foreach(name pugixml ssl crypto nghttp2 event sqlite3)
  string(TOUPPER FULLWARP_${name} library)
  find_library(${library} NAMES lib${name}.a ${name})
  if(NOT ${library})
    list(APPEND missing lib${name}.a)
  endif()
endforeach()
set(FULLWARP_LOAD_LIBRARIES ${FULLWARP_SSL} ${FULLWARP_CRYPTO} ${FULLWARP_NGHTTP2} ${FULLWARP_EVENT})

if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "Not found: ${missing}.\nOn Debian or Ubuntu, `make deps` installs them. docs/installing.md lists them.")
endif()

target_include_directories(fullwarp_settings SYSTEM INTERFACE ${FULLWARP_DEPENDENCY_INCLUDES})
unset(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH)
find_package(Threads REQUIRED)

# src/base/fmt_compiled.cpp fits fmt 9, which Debian 12 and Ubuntu 24.04 have. Others only build slower.
file(STRINGS ${FULLWARP_DIR_OF_fmt_format_h}/fmt/core.h FULLWARP_COMPILES_FMT REGEX "^#define FMT_VERSION 9....$")
if(NOT FULLWARP_COMPILES_FMT)
  target_compile_definitions(fullwarp_settings INTERFACE FMT_HEADER_ONLY)
endif()
