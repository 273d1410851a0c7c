#pragma once

#include <span>
#include <string>

#include "core/run.hpp"

namespace fullwarp::verify {

/// The hidden command that runs `serve_probes`.
inline constexpr const char* kWorkerCommand = "_probe";

/// In place of a probe, it asks for a `gpu` record for each CUDA device, or one finding on why there is none.
inline constexpr const char* kListDevices = "devices";

/// The child process's side. Each request is answered by one record: a `probe`, or a `finding` on why there
/// is none. It stops after an error, which may have spoilt the CUDA context.
void serve_probes(std::span<const std::string> requests, Recorder& answers);

}  // namespace fullwarp::verify
