# CLI11 is large, and reads one command line.
fullwarp_compile_with(-O0 flags.cpp)
fullwarp_folder(USES report slurm)
