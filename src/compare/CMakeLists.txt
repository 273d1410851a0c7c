fullwarp_folder(USES command)
