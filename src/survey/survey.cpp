#include "survey/survey.hpp"

#include <algorithm>

#include "attention/sweep/sweep.hpp"
#include "base/run_part.hpp"
#include "base/run_records.hpp"
#include "base/supervisor.hpp"
#include "base/text.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/records.hpp"
#include "jobs/results/records.hpp"
#include "link/command/bench.hpp"
#include "load/results/records.hpp"
#include "measure/environment.hpp"
#include "measure/records.hpp"
#include "survey/advice.hpp"
#include "survey/records.hpp"
#include "verify/probes/cpu_probes.hpp"
#include "verify/results/records.hpp"
#include "verify/verify.hpp"

namespace fullwarp::survey {
namespace {

// Half the timer's usual limit keeps a survey of a slow, noisy CPU under a minute.
const measure::Protocol kProtocol{.max_time = Seconds(0.5)};

void skip(Recorder& recorder, const std::string& id, const std::string& why) {
  recorder.add(records::Finding{.id = id, .status = records::status::kSkip, .message = why});
}

void survey_cpu(int threads, Recorder& recorder, const Progress& progress) {
  const auto run = [&](const std::string& id, auto probe) {
    run_part(id, recorder, [&] {
      progress(id);
      recorder.add(probe(measure::Workbench(Device::cpu(), threads), kProtocol));
    });
  };
  run(records::Probe::kMemoryBandwidth, verify::probe_cpu_bandwidth);
  run(std::string(records::Probe::kMatrixRate) + "-fp32", verify::probe_cpu_matrix_rate);
}

/// Every card is judged, and the survey's own is probed.
void survey_gpu(const Survey& survey, const records::Environment& environment, int device, Recorder& recorder,
                const Progress& progress) {
  verify::Inspection inspection = verify::inspect(environment, survey.program, progress);
  std::erase_if(inspection.devices, [&](int other) { return other != device; });
  verify::record_parts(inspection.machine, recorder);
  verify::verify_here(inspection, verify::Level::quick, verify::Rules::load(), nullptr, recorder, progress);
}

/// In a process of its own, since this one may be Python, which has neither command.
void add_demo(const std::string& executable, std::vector<std::string> words,
              std::initializer_list<std::string_view> kinds, Recorder& recorder, const Progress& progress) {
  const std::string name = words.front();
  if (executable.empty()) {
    skip(recorder, name, "the `fullwarp` command is not installed beside this Python package");
    return;
  }
  progress(name);
  words.insert(words.begin(), executable);
  words.insert(words.end(), {"--demo", "--jsonl", "-"});
  std::string lines;
  const Ending ending =
      Supervisor().run({.words = words, .timeout = Seconds(120), .on_output = [&](std::string_view bytes) {
                          lines += bytes;
                        }});
  if (ending.failure) {
    recorder.add(records::Finding{
        .id = name,
        .status = records::status::kError,
        .message = "`fullwarp " + name + " --demo` " + *ending.failure + ": " + ending.error_tail});
    return;
  }
  for (const std::string_view line : split(trim(lines), '\n')) {
    Record record = Record::parse(line);
    if (std::ranges::count(kinds, record.kind()) > 0) recorder.add(std::move(record));
  }
}

void survey_sharing(const std::string& executable, int device, Recorder& recorder, const Progress& progress) {
  const std::string& uuid = gpu::properties(device).uuid;
  // CUDA gives an instance's digits the prefix of a whole card.
  const bool is_instance = gpu::properties(device).name.find(" MIG ") != std::string::npos;
  add_demo(executable, {"run", "--devices", is_instance ? "MIG" + uuid.substr(uuid.find('-')) : uuid},
           {records::Job::kKind, records::Batch::kKind, records::Finding::kKind}, recorder, progress);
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

void run_survey(const Survey& survey, Device device, int threads, Recorder& recorder,
                const Progress& progress) {
  const attn::Sweep sweep = attention_sweep(survey, device);
  records::Environment environment = measure::describe_environment(device, threads, survey.command);
  environment.attention = attn::settings_of(sweep);
  if (survey.peers) environment.torch = survey.peers->torch_version;
  recorder.add(environment);

  const auto section = [&](const std::string& id, const std::function<void()>& work) {
    run_part(id, recorder, work);
  };
  // A card that NVML shows and CUDA cannot use is the very thing to judge.
  if (device.is_cuda() || (environment.no_gpu_reason && verify::should_have_a_gpu())) {
    // Before this process has a context: the probes would count it as a stranger, or be shut out by it.
    section("verify", [&] { survey_gpu(survey, environment, device.index, recorder, progress); });
  } else {
    for (const records::Gpu& gpu : measure::describe_gpus()) recorder.add(gpu);
    if (environment.no_gpu_reason) skip(recorder, "gpu", *environment.no_gpu_reason);
  }
  if (device.is_cuda()) {
    section("run", [&] { survey_sharing(survey.executable, device.index, recorder, progress); });
  } else {
    survey_cpu(threads, recorder, progress);
  }
  if (!survey.peers) skip(recorder, "torch", survey.why_no_peers);
  section("attention",
          [&] { attn::run_sweep(sweep, measure::Workbench(device, threads), recorder, progress); });
  section("link", [&] {
    link::run_bench({.device = device, .reader_command = survey.link_reader, .rounds = 3}, recorder,
                    progress);
  });
  section("load", [&] {
    add_demo(survey.executable, {"load"}, {records::Second::kKind, records::Summary::kKind}, recorder,
             progress);
  });
  for (const records::Recommendation& advice : recommend(recorder.run())) recorder.add(advice);
}

}  // namespace fullwarp::survey
