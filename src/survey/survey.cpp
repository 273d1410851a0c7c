#include "survey/survey.hpp"

#include <functional>

#include "attention/sweep/sweep.hpp"
#include "core/failure.hpp"
#include "core/interrupt.hpp"
#include "measure/environment.hpp"
#include "tensor/dtype.hpp"
#include "verify/ceilings.hpp"

namespace fullwarp::survey {
namespace {

// Half the timer's usual limit keeps a survey of a slow, noisy CPU under a minute.
const measure::Protocol kProtocol{.max_time = Seconds(0.5)};

void skip(Recorder& recorder, const std::string& id, const std::string& why) {
  recorder.add(records::Finding{.id = id, .status = records::status::kSkip, .message = why});
}

void measure_ceilings(const measure::Workbench& bench, Recorder& recorder, const Progress& progress) {
  const auto run = [&](const std::string& id, const std::function<records::Probe()>& probe) {
    stop_if_interrupted();
    progress(id);
    records::Probe result;
    const std::optional<Failure> failure = attempt([&] { result = probe(); });
    if (!failure) {
      recorder.add(result);
    } else if (failure->status == records::status::kError) {
      recorder.add(records::Finding{.id = id, .status = failure->status, .message = failure->reason});
    } else {
      skip(recorder, id, failure->reason);
    }
  };
  run(records::Probe::kMemoryBandwidth, [&] { return verify::probe_memory_bandwidth(bench, kProtocol); });
  for (const DType dtype : verify::native_dtypes(bench.device())) {
    run(std::string(records::Probe::kMatrixRate) + "-" + name_of(dtype),
        [&] { return verify::probe_matrix_rate(dtype, bench, kProtocol); });
  }
}

attn::Sweep attention_sweep(const Survey& survey, Device device) {
  // A CPU computes in fp32 whatever it is given, so that is the format to set beside its ceiling.
  const attn::Case like{.dtype = device.is_cuda() ? DType::fp16 : DType::fp32};
  attn::Sweep sweep{
      .cases = attn::suite_cases("small", like),
      .backends = {attn::own_backend(AttentionBackend::math), attn::own_backend(AttentionBackend::flash)},
      .protocol = kProtocol};
  if (device.is_cuda()) {
    // The small shapes cannot fill a GPU: add a long prompt, and a step of decoding.
    sweep.cases.push_back({.heads = 16, .kv_heads = 16, .queries = 8192, .keys = 8192, .dim = 128});
    sweep.cases.push_back(attn::suite_cases("decode").front());
  }
  if (survey.peers)
    sweep.backends.insert(sweep.backends.end(), survey.peers->backends.begin(), survey.peers->backends.end());
  return sweep;
}

}  // namespace

void run_survey(const Survey& survey, const measure::Workbench& bench, Recorder& recorder,
                const Progress& progress) {
  const attn::Sweep sweep = attention_sweep(survey, bench.device());
  records::Environment environment = measure::describe_environment(bench, survey.command);
  environment.attention = attn::settings_of(sweep);
  if (survey.peers) environment.torch = survey.peers->torch_version;
  recorder.add(environment);

  for (const records::Gpu& gpu : measure::describe_gpus()) recorder.add(gpu);
  if (environment.no_gpu_reason) skip(recorder, "gpu", *environment.no_gpu_reason);
  if (!survey.peers) skip(recorder, "torch", survey.why_no_peers);
  measure_ceilings(bench, recorder, progress);
  attn::run_sweep(sweep, bench, recorder, progress);
}

}  // namespace fullwarp::survey
