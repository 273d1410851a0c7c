#pragma once

#include "measure/stopwatch.hpp"

namespace fullwarp::measure {

[[nodiscard]] std::unique_ptr<Stopwatch> make_gpu_stopwatch(Workload workload, Device device, Stream stream,
                                                            Cache cache);

/// Whether a call puts any work on `stream`. One that does not would time as zero there.
[[nodiscard]] bool uses_stream(const Workload& workload, Stream stream);

[[nodiscard]] decltype(Workload::capture) capture_on(Stream stream, std::function<void()> call);

}  // namespace fullwarp::measure
