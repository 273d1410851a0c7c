fullwarp_folder(USES jobs/plan jobs/results jobs/store)
