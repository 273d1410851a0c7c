#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/run.hpp"
#include "base/run_records.hpp"
#include "device/gpu/device.hpp"
#include "verify/probes/request.hpp"

namespace fullwarp::verify {

/// The hidden command that runs `serve_probes`.
inline constexpr const char* kWorkerCommand = "_probe";

/// In place of a probe, it asks for a `gpu` record for each CUDA device, or one finding on why there is none.
inline constexpr const char* kListDevices = "devices";

inline constexpr const char* kRebuildRemedy =
    "Build with `make` on this machine, which picks a toolkit that suits its driver and its cards.";

/// Calls `probe`, and gives the finding on why it failed, if it did. That is an error, but for a library that
/// is not installed and a format that a card of this capability need not have.
[[nodiscard]] std::optional<records::Finding> try_probe(const ProbeRequest& request,
                                                        gpu::Capability capability,
                                                        const std::function<void()>& probe);

/// The child process's side. Each request is answered by one record: a `probe`, or a `finding` on why there
/// is none. It stops after an error, which may have corrupted the CUDA context.
void serve_probes(std::span<const std::string> requests, Recorder& answers);

}  // namespace fullwarp::verify
