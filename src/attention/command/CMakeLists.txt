fullwarp_folder(USES attention/sweep command)
