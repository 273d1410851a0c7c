configure_file(core/version.hpp.in generated/core/version.hpp @ONLY)
configure_file(gpu/build_info.hpp.in generated/gpu/build_info.hpp)
target_include_directories(fullwarp_settings INTERFACE ${CMAKE_CURRENT_BINARY_DIR}/generated)

# The library: all that the public headers need.
add_library(fullwarp_library STATIC
  attention/cpu/backends.cpp attention/cpu/kernels.cpp attention/cuda/plan.cpp attention/dispatch.cpp
  attention/slice.cpp attention/validate.cpp cpu/convert.cpp cpu/host.cpp cpu/isa.cpp cpu/memory.cpp cpu/parallel.cpp
  gpu/device.cpp gpu/shared_library.cpp tensor/dtype.cpp tensor/random.cpp tensor/safetensors.cpp tensor/shape.cpp
  tensor/tensor.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(fullwarp_library PRIVATE link/wire/checksum_avx2.cpp)
  set_source_files_properties(link/wire/checksum_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
if(FULLWARP_COMPILES_FMT)
  target_sources(fullwarp_library PRIVATE core/fmt_compiled.cpp)
endif()
add_library(fullwarp::fullwarp ALIAS fullwarp_library)
set_target_properties(fullwarp_library PROPERTIES OUTPUT_NAME fullwarp EXPORT_NAME fullwarp)
target_compile_features(fullwarp_library PUBLIC cxx_std_20)
target_include_directories(fullwarp_library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(fullwarp_library PRIVATE $<BUILD_INTERFACE:fullwarp_settings> Threads::Threads ${CMAKE_DL_LIBS})

# What the commands do: measuring, reporting, and the command line itself.
add_library(fullwarp_commands STATIC
  attention/sweep/backend.cpp attention/sweep/case.cpp attention/sweep/inputs.cpp attention/sweep/output_check.cpp
  attention/sweep/own_backend.cpp attention/sweep/sweep.cpp cluster/errand.cpp cluster/fleet/fleet.cpp
  cluster/fleet/node_report.cpp cluster/fleet/outliers.cpp cluster/sbatch_options.cpp cluster/slurm.cpp gpu/nvml.cpp
  gpu/nvml_failed_queries.cpp gpu/nvml_fields.cpp
  gpu/nvml_health.cpp gpu/visible_cards.cpp measure/allocators.cpp measure/environment.cpp measure/gpu_watch.cpp
  measure/protocol.cpp measure/sampler.cpp measure/sensor.cpp measure/statistics.cpp measure/stopwatch.cpp
  measure/timer.cpp measure/verdict.cpp measure/workbench.cpp survey/advice.cpp survey/survey.cpp)
target_link_libraries(fullwarp_commands PUBLIC fullwarp_library fullwarp_settings PRIVATE ${FULLWARP_PUGIXML})
# Little here is hot, and this builds in half the time.
target_compile_options(fullwarp_commands PRIVATE $<$<CONFIG:Release>:-O1>)
set_source_files_properties(link/tools/bench_pool.cpp verify/probes/buffer.cpp verify/probes/cpu_product.cpp attention/sweep/output_check.cpp
  PROPERTIES COMPILE_OPTIONS -O3)
# Without it, they take minutes under a sanitizer or a debugger.
set_source_files_properties(attention/cpu/kernels.cpp cpu/convert.cpp PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Release>>:-O2>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # With a user's -march=native, Highway would compile one instruction set, and not the one that a record names.
  set_property(SOURCE attention/cpu/kernels.cpp cpu/convert.cpp verify/probes/cpu_product.cpp APPEND PROPERTY COMPILE_OPTIONS -mno-avx)
endif()
set_source_files_properties(core/json.cpp core/record.cpp tensor/safetensors.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

file(GLOB_RECURSE hashed CONFIGURE_DEPENDS * ${PROJECT_SOURCE_DIR}/include/*)
add_custom_command(OUTPUT source_hash.cpp DEPENDS ${hashed} COMMAND ${CMAKE_COMMAND}
  -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=source_hash.cpp -P ${PROJECT_SOURCE_DIR}/cmake/WriteSourceHash.cmake)
target_sources(fullwarp_commands PRIVATE source_hash.cpp)

set(chart_library /dev/null)
if(FULLWARP_CHART_JS)
  set(chart_library ${FULLWARP_CHART_JS})
endif()
set(assets report/assets/assets.hpp)
fullwarp_embed(fullwarp_commands ${assets} fullwarp::report::assets::style report/assets/report.css)
fullwarp_embed(fullwarp_commands ${assets} fullwarp::report::assets::chart_script report/assets/charts.js)
fullwarp_embed(fullwarp_commands ${assets} fullwarp::report::assets::chart_library ${chart_library})

fullwarp_embed(fullwarp_commands verify/rules/rules.hpp fullwarp::verify::built_in_rules verify/rules/built_in.toml)
fullwarp_embed(fullwarp_commands verify/gather/software.hpp fullwarp::verify::python_inspection verify/gather/inspect_python.py)
foreach(name general v100)
  fullwarp_embed(fullwarp_commands verify/playbook/playbook.hpp fullwarp::verify::${name}_playbook ../playbooks/${name}.toml)
endforeach()
foreach(shell bash zsh fish)
  fullwarp_embed(fullwarp_commands cli/completions/scripts.hpp fullwarp::cli::completions::${shell} cli/completions/fullwarp.${shell})
endforeach()

function(fullwarp_add_kernels name architectures)
  add_library(${name} OBJECT ${ARGN})
  fullwarp_set_architectures(${name} "${architectures}")
  target_link_libraries(${name} PRIVATE fullwarp_settings)
  target_compile_options(${name} PRIVATE -Wno-deprecated-gpu-targets -Xfatbin=-compress-all)
  target_sources(fullwarp_library PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

if(FULLWARP_WITH_CUDA)
  target_sources(fullwarp_library PRIVATE
    gpu/blas.cpp gpu/check.cpp gpu/cuda_libraries.cpp gpu/device_with_cuda.cpp gpu/launch.cpp gpu/memory.cpp
    gpu/square_product.cpp gpu/stream.cpp gpu/stream_gate.cpp gpu/driver.cpp gpu/ordering.cpp gpu/virtual_memory.cpp
    link/pool/gpu_backing.cpp
    gpu/tensor_map.cpp attention/cuda/flash.cpp attention/cuda/math.cpp)
  target_sources(fullwarp_commands PRIVATE gpu/nccl.cpp measure/gpu_stopwatch.cpp
    verify/probes/all_reduce_probe.cpp verify/probes/buffer.cpp verify/probes/copy_probes.cpp
    verify/probes/launch_probe.cpp verify/probes/matrix_probes.cpp)
  target_include_directories(fullwarp_library SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  set_source_files_properties(gpu/cuda_libraries.cpp PROPERTIES
    COMPILE_DEFINITIONS FULLWARP_CUDA_LIBRARY_DIR="${FULLWARP_CUDA_LIBRARY_DIR}")
  target_link_libraries(fullwarp_library PRIVATE $<BUILD_INTERFACE:${FULLWARP_CUDART}> $<INSTALL_INTERFACE:fullwarp::cudart> rt)

  fullwarp_add_kernels(fullwarp_plain_kernels "${FULLWARP_PLAIN_ARCHITECTURES}"
    gpu/gather.cu gpu/timing_kernels.cu
    attention/cuda/math_kernels.cu attention/cuda/merge_splits.cu verify/probes/kernels.cu)
  foreach(dtype fp16 bf16)
    fullwarp_add_kernels(fullwarp_hopper_${dtype} "${FULLWARP_HOPPER_ARCHITECTURES}" attention/cuda/hopper/kernels.cu)
    fullwarp_add_kernels(fullwarp_mma_${dtype} "${FULLWARP_MMA_ARCHITECTURES}" attention/cuda/mma/kernels.cu)
    foreach(family hopper mma)
      target_compile_definitions(fullwarp_${family}_${dtype} PRIVATE FULLWARP_DTYPE=${dtype})
    endforeach()
  endforeach()
else()
  target_sources(fullwarp_library PRIVATE gpu/device_without_cuda.cpp)
endif()

# Apart from the other commands, since Debian's nghttp2 archive cannot go into the Python module.
add_library(fullwarp_load STATIC
  cluster/load/meeting.cpp cluster/load/merge.cpp cluster/load/slurm_load.cpp)
target_sources(fullwarp_load PRIVATE
  load/api/grpc_apis$<$<NOT:$<BOOL:${FULLWARP_PROTOZERO}>>:_without_protozero>.cpp
  load/payload/image_codec$<$<NOT:$<BOOL:${FULLWARP_STB}>>:_without_stb>.cpp)
target_link_libraries(fullwarp_load PUBLIC fullwarp_commands PRIVATE ${FULLWARP_LOAD_LIBRARIES})
target_compile_options(fullwarp_load PRIVATE $<$<CONFIG:Release>:-O2>)

# The driver loads it into other people's programs, so it shares no symbol with them.
add_library(fullwarp_tally OBJECT share/agent/sampler.cpp share/agent/stream_guard.cpp
  share/profile/launch_cost.cpp share/profile/occupancy.cpp share/profile/tally.cpp)
target_link_libraries(fullwarp_tally PRIVATE fullwarp_settings)
add_library(fullwarp_steer OBJECT share/steer/board.cpp share/steer/decision.cpp)
target_link_libraries(fullwarp_steer PRIVATE fullwarp_settings)
add_library(fullwarp_agent MODULE
  share/agent/allocations.cpp share/agent/confinement.cpp share/agent/entry.cpp share/agent/imports.cpp
  share/agent/kernel_table.cpp share/agent/lanes.cpp share/agent/launch.cpp share/agent/launch_hook.cpp
  share/agent/libraries.cpp share/agent/mps_client.cpp share/agent/router.cpp share/agent/steering.cpp
  share/agent/track.cpp share/agent/tracer.cpp share/agent/tracing_guard.cpp)
target_link_libraries(fullwarp_agent PRIVATE fullwarp_tally fullwarp_steer fullwarp_library fullwarp_settings)
target_link_options(fullwarp_agent PRIVATE -s LINKER:--gc-sections,-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/share/agent/exports.map)
fullwarp_link_self_contained(fullwarp_agent)

add_library(fullwarp_share STATIC
  cluster/batch/allocations.cpp cluster/batch/claims.cpp cluster/batch/earlier_spool.cpp
  cluster/batch/slurm_batch.cpp cluster/batch/spool.cpp
  cluster/batch/standing.cpp cluster/batch/submitter.cpp cluster/batch/worker.cpp share/demo.cpp
  share/machine/file_lock.cpp share/machine/mps_control.cpp share/machine/mps_daemon.cpp share/machine/slurm_grant.cpp
  share/machine/topology.cpp share/plan/admission.cpp share/plan/demand.cpp share/plan/floor.cpp
  share/plan/interference.cpp share/plan/planner.cpp share/plan/simulation.cpp share/plan/task_graph.cpp
  share/profile/observation.cpp share/profile/summary.cpp share/profile/timeline.cpp share/run/attempt.cpp
  share/run/backlog.cpp share/run/debrief.cpp share/run/earlier_run.cpp
  share/run/explanation.cpp share/run/injection.cpp share/run/keeper.cpp
  share/run/launcher.cpp share/run/ledger.cpp share/run/mig_advice.cpp share/run/placement.cpp share/run/runner.cpp
  share/run/seating.cpp share/run/sharing.cpp share/run/steering_record.cpp share/run/watch.cpp share/run/workload.cpp
  share/session.cpp share/store/database.cpp share/store/host_files.cpp share/store/journal.cpp share/store/keys.cpp
  share/store/profile_cache.cpp)
target_link_libraries(fullwarp_share PUBLIC fullwarp_commands PRIVATE fullwarp_steer ${FULLWARP_SQLITE3})
target_compile_options(fullwarp_share PRIVATE $<$<CONFIG:Release>:-O1>)
set_source_files_properties(share/plan/floor.cpp share/plan/interference.cpp share/plan/simulation.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
fullwarp_embed_target(fullwarp_share share/run/injection.hpp fullwarp::share::agent_library fullwarp_agent)

foreach(folder cli compare core link load report share/jobs verify)
  add_subdirectory(${folder})
endforeach()

add_executable(fullwarp cli/main.cpp cli/helper_commands.cpp)
target_link_libraries(fullwarp PRIVATE fullwarp_load fullwarp_share)
fullwarp_link_self_contained(fullwarp)
set_target_properties(fullwarp PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
