fullwarp_folder(USES jobs/queue)
