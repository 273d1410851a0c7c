fullwarp_compile_with(-O3 output_check.cpp)
fullwarp_folder(USES attention attention/results)
