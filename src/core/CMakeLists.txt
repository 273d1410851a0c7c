target_sources(fullwarp_library PRIVATE
  device_name.cpp failure.cpp files.cpp interrupt.cpp json.cpp names.cpp output_path.cpp record.cpp
  result_records.cpp run.cpp secret_filter.cpp secret_names.cpp secrets.cpp text.cpp units.cpp)
target_sources(fullwarp_commands PRIVATE
  completeness.cpp output_lock.cpp)
target_sources(fullwarp_commands PRIVATE
  process.cpp process_tree.cpp section.cpp shell.cpp shell_state.cpp shell_syntax.cpp supervisor.cpp toml.cpp)
