fullwarp_folder(USES jobs/queue jobs/profile jobs/machine)
fullwarp_embed_target(${target} fullwarp::jobs::agent_library fullwarp_jobs_agent_library)
