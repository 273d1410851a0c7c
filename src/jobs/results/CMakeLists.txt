fullwarp_folder(USES report)
