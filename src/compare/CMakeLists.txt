target_sources(fullwarp_commands PRIVATE
  commands.cpp conclusion.cpp experiment.cpp gate.cpp metrics/escape_filter.cpp metrics/json_readers.cpp
  metrics/number.cpp metrics/regex_reader.cpp saved.cpp settling.cpp setup_line.cpp shell_executor.cpp
  shell_start.cpp stored_figures.cpp variant.cpp warnings.cpp)
