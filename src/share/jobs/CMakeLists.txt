target_sources(fullwarp_share PRIVATE
  job.cpp job_files.cpp job_list.cpp job_toml.cpp shell_state.cpp)
