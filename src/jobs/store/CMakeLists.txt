fullwarp_folder(USES device LINKS ${FULLWARP_SQLITE3})
