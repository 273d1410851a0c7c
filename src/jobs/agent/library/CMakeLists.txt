# The driver loads it into other people's programs, so it shares no symbol with them.
fullwarp_folder(TYPE MODULE USES jobs/agent OPTIMIZE -O2)
target_link_options(${target} PRIVATE -s LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
fullwarp_link_self_contained(${target})
