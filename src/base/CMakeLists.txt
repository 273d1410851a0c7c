if(NOT FULLWARP_COMPILES_FMT)
  set(unused fmt_compiled.cpp)
endif()
# It instantiates templates, which must come before their first use.
set_source_files_properties(fmt_compiled.cpp PROPERTIES UNITY_GROUP fmt)
# The agent, which links this folder, has no use for toml++.
set_source_files_properties(toml.cpp PROPERTIES UNITY_GROUP toml)
fullwarp_folder(LINKS Threads::Threads ${CMAKE_DL_LIBS} WITHOUT ${unused})
