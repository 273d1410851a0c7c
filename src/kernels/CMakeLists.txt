# Headers only.
add_library(fullwarp_kernels INTERFACE)
target_link_libraries(fullwarp_kernels INTERFACE fullwarp_tensor)
fullwarp_own_files(files)
fullwarp_check_includes(fullwarp_kernels kernels tensor "${files}")
