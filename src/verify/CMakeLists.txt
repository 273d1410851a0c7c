fullwarp_compile_with("${FULLWARP_VECTOR_OPTIONS}" probes/cpu_product.cpp)
fullwarp_compile_with(-O3 probes/buffer.cpp)
fullwarp_folder(USES compare LINKS ${FULLWARP_PUGIXML}
  CUDA_ONLY probes/all_reduce_probe.cpp probes/buffer.cpp probes/copy_probes.cpp probes/launch_probe.cpp probes/matrix_probes.cpp)

fullwarp_embed(${target} fullwarp::verify::built_in_rules rules/built_in.toml)
fullwarp_embed(${target} fullwarp::verify::python_inspection gather/inspect_python.py)
foreach(name general v100)
  fullwarp_embed(${target} fullwarp::verify::${name}_playbook ${PROJECT_SOURCE_DIR}/playbooks/${name}.toml)
endforeach()
