add_subdirectory(shared)
fullwarp_folder(USES jobs/agent/shared device OPTIMIZE -O2)
add_subdirectory(library)
