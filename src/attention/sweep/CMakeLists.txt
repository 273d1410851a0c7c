fullwarp_compile_with(-O3 exact_rows.cpp output_check.cpp)
fullwarp_folder(USES attention attention/results)
