foreach(folder agent plan results store queue profile machine local slurm)
  add_subdirectory(${folder})
endforeach()
fullwarp_folder(USES jobs/slurm command)
