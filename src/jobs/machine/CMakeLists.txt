fullwarp_folder(USES device)
