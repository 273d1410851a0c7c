target_sources(fullwarp_commands PRIVATE
  attention_command.cpp attention_flags.cpp command.cpp compare_command.cpp compare_flags.cpp completion_command.cpp
  console.cpp flags.cpp link_bench_command.cpp link_command.cpp output_folder.cpp outputs.cpp python_handover.cpp
  output_claim.cpp report_command.cpp slurm_flags.cpp survey_command.cpp verify_command.cpp)
target_sources(fullwarp_load PRIVATE
  load_command.cpp)
target_sources(fullwarp_share PRIVATE
  batch_flags.cpp live_table.cpp profile_command.cpp run_command.cpp)
