fullwarp_compile_with("${FULLWARP_VECTOR_OPTIONS}" convert.cpp)
fullwarp_compile_with(-O2 random.cpp tensor.cpp)
fullwarp_folder(USES device)
