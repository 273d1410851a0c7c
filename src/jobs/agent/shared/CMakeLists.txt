fullwarp_folder(USES base OPTIMIZE -O2)
