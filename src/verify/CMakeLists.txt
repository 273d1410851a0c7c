target_sources(fullwarp_commands PRIVATE
  checks/architectures.cpp checks/card.cpp checks/faults.cpp checks/judge.cpp checks/peaks.cpp checks/probes.cpp
  checks/software.cpp gather/live.cpp gather/smi_errors.cpp gather/smi_report.cpp gather/software.cpp gather/stored.cpp
  machine.cpp playbook/claims.cpp
  playbook/context_fit.cpp playbook/experiments.cpp playbook/gguf.cpp playbook/playbook.cpp probes/cpu_probes.cpp
  probes/cpu_product.cpp probes/nccl_log.cpp probes/prober.cpp probes/product_check.cpp probes/request.cpp
  probes/timed.cpp probes/worker.cpp rules/conditions.cpp rules/facts.cpp rules/rules.cpp verify.cpp)
