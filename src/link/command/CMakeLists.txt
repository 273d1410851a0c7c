fullwarp_compile_with(-O3 bench_pool.cpp)
fullwarp_folder(USES link command)
