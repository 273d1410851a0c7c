# What `cmake --install`, CPack and the wheel hold.

set(notices ${CMAKE_INSTALL_DOCDIR}/notices)
if(SKBUILD)
  set(notices ${SKBUILD_METADATA_DIR}/licenses/notices)
endif()
# These are linked in, so their notices go along.
foreach(package libcli11-dev libfmt-dev nlohmann-json3-dev libhwy-dev libjs-chart.js libtomlplusplus-dev libpugixml-dev
    libssl-dev libnghttp2-dev libevent-dev libprotozero-dev libstb-dev libsqlite3-dev libxxhash-dev)
  file(REAL_PATH /usr/share/doc/${package}/copyright notice)
  install(FILES ${notice} DESTINATION ${notices} RENAME ${package} OPTIONAL)
endforeach()

if(SKBUILD)
  install(TARGETS fullwarp DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

install(TARGETS fullwarp)
install(TARGETS fullwarp_library EXPORT fullwarp INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/fullwarp TYPE INCLUDE)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
set(completions src/cli/completions/fullwarp)
install(FILES ${completions}.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME fullwarp)
install(FILES ${completions}.zsh DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions RENAME _fullwarp)
install(FILES ${completions}.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)

# So that a program can link the library where there is no toolkit.
if(FULLWARP_WITH_CUDA)
  file(REAL_PATH ${FULLWARP_CUDART} cudart)
  install(FILES ${cudart} DESTINATION ${CMAKE_INSTALL_LIBDIR}/fullwarp RENAME libcudart_static.a)
endif()

include(CMakePackageConfigHelpers)
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fullwarp)
configure_package_config_file(cmake/fullwarp-config.cmake.in fullwarp-config.cmake
  INSTALL_DESTINATION ${config_folder} PATH_VARS CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(fullwarp-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/fullwarp-config.cmake ${PROJECT_BINARY_DIR}/fullwarp-config-version.cmake
  DESTINATION ${config_folder})
install(EXPORT fullwarp NAMESPACE fullwarp:: FILE fullwarp-targets.cmake DESTINATION ${config_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_VENDOR "The fullwarp authors")
  set(CPACK_PACKAGE_CONTACT ${CPACK_PACKAGE_VENDOR})
  set(CPACK_PACKAGE_FILE_NAME fullwarp-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_PACKAGE_DESCRIPTION "The fullwarp command, and its C++ library with headers.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION utils)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  include(CPack)
endif()
