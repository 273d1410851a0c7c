fullwarp_folder(USES jobs/agent/shared OPTIMIZE -O2)
