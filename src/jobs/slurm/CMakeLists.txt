fullwarp_folder(USES jobs/local slurm)
