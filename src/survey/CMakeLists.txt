fullwarp_folder(USES attention/sweep jobs link/command load verify)
