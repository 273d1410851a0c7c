target_sources(fullwarp_commands PRIVATE
  abridge.cpp compose.cpp document.cpp formats/csv.cpp formats/html.cpp formats/markdown.cpp formats/terminal.cpp
  results_file.cpp screen.cpp sections/incomplete.cpp sections/advice.cpp sections/attention.cpp sections/attention_results.cpp
  sections/batches.cpp sections/benchmark.cpp sections/cells.cpp sections/claims.cpp sections/cluster.cpp
  sections/compare.cpp sections/findings.cpp sections/link.cpp sections/load.cpp sections/load_seconds.cpp
  sections/machine.cpp sections/profiles.cpp sections/steering.cpp sections/timing_notes.cpp sections/verify.cpp)
