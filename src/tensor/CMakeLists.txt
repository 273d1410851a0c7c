fullwarp_compile_with("${FULLWARP_VECTOR_OPTIONS}" convert.cpp)
fullwarp_compile_with(-O1 safetensors.cpp)
fullwarp_folder(USES device OPTIMIZE -O3)
