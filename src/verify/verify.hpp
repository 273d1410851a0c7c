#pragma once

#include "base/run.hpp"
#include "verify/gather/live.hpp"
#include "verify/playbook/playbook.hpp"

namespace fullwarp::verify {

/// Its GPUs and its software; the environment must be recorded already.
void record_parts(const Machine& machine, Recorder& recorder);

/// Probes the machine's devices, judges the machine, and tries the playbook, if there is one.
/// After Ctrl-C it still judges what it has, and then throws `Interrupted`.
void verify_here(LocalMachine& local, Level level, const Rules& rules, const Playbook* playbook,
                 Recorder& recorder, const Progress& progress);

/// The same for a machine that is known only from a file. It runs nothing.
void verify_stored(const Machine& machine, const Rules& rules, const Playbook* playbook, Recorder& recorder);

}  // namespace fullwarp::verify
