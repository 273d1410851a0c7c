#include "verify/probes/worker.hpp"

#include "core/failure.hpp"
#include "fullwarp/core/error.hpp"
#include "gpu/build_info.hpp"
#include "gpu/device.hpp"
#include "measure/environment.hpp"
#include "verify/probes/gpu_probes.hpp"
#include "verify/probes/request.hpp"

namespace fullwarp::verify {
namespace {

records::Probe measure_request(const Request& request) {
  using records::Probe;
  for (const int device : request.devices) static_cast<void>(gpu::properties(device));
  if constexpr (gpu::kBuiltWithCuda) {
    // Long enough for a card with poor cooling to reach its limit.
    constexpr Seconds kSustainedFor{30};
    const std::string& name = request.name;
    const int device = request.devices.front();
    if (name == Probe::kMemoryBandwidth) return probe_memory_bandwidth(device);
    if (name == Probe::kToDevicePinned || name == Probe::kToDevicePageable)
      return probe_host_copy(device, true, name == Probe::kToDevicePinned);
    if (name == Probe::kToHostPinned || name == Probe::kToHostPageable)
      return probe_host_copy(device, false, name == Probe::kToHostPinned);
    if (name == Probe::kLaunchLatency || name == Probe::kGraphLatency)
      return probe_launch_latency(device, name == Probe::kGraphLatency);
    if (request.dtype)
      return probe_matrix_rate(device, value_in(gpu::kFormats, "format", *request.dtype),
                               name == Probe::kMatrixRateOnZeros);
    if (name == Probe::kMemoryPattern) return probe_memory_pattern(device);
    if (name == Probe::kSustainedLoad) return probe_sustained_load(device, kSustainedFor);
    if (name == Probe::kAllReduce) return probe_all_reduce(request.devices);
    return probe_peer_copy(device, request.devices.back(), name == Probe::kStagedPeerBandwidth);
  }
  throw Unsupported("this build has no CUDA");
}

void list_devices(Recorder& answers) {
  for (const records::Gpu& gpu : measure::describe_gpus()) answers.add(gpu);
  if (gpu::inventory().devices.empty())
    answers.add(records::Finding{
        .id = "gpu", .status = records::status::kError, .message = gpu::inventory().why_empty});
}

}  // namespace

void serve_probes(std::span<const std::string> requests, Recorder& answers) {
  for (const std::string& text : requests) {
    if (text == kListDevices) {
      list_devices(answers);
      continue;
    }
    const Request request = parse_request(text);
    records::Probe probe;
    if (const std::optional<Failure> failure = attempt([&] { probe = measure_request(request); })) {
      const bool is_error = failure->status == records::status::kError;
      answers.add(records::Finding{.id = finding_id(request.name, request.dtype),
                                   .status = is_error ? records::status::kError : records::status::kSkip,
                                   .message = failure->reason,
                                   .devices = request.device_names()});
      if (is_error) return;
      continue;
    }
    probe.name = request.name;
    if (request.dtype) probe.dtype = request.dtype;
    probe.devices = request.device_names();
    answers.add(probe);
  }
}

}  // namespace fullwarp::verify
