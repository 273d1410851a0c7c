target_sources(fullwarp_library PRIVATE
  device_name.cpp failure.cpp files.cpp interrupt.cpp json.cpp names.cpp record.cpp run.cpp text.cpp units.cpp)
target_sources(fullwarp_commands PRIVATE
  process.cpp process_tree.cpp section.cpp shell.cpp supervisor.cpp toml.cpp)
