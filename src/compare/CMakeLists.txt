target_sources(fullwarp_commands PRIVATE
  commands.cpp conclusion.cpp experiment.cpp metrics/escape_filter.cpp metrics/json_readers.cpp metrics/number.cpp
  metrics/regex_reader.cpp saved.cpp settling.cpp shell_executor.cpp stored_figures.cpp variant.cpp warnings.cpp)
