#include <algorithm>
#include <memory>

#include "attention/command/attention_flags.hpp"
#include "attention/command/feature.hpp"
#include "attention/results/results.hpp"
#include "attention/sweep/peers.hpp"
#include "attention/sweep/sweep.hpp"
#include "base/failure.hpp"
#include "command/console.hpp"
#include "command/output_claim.hpp"
#include "measure/environment.hpp"
#include "measure/records.hpp"
#include "tensor/safetensors.hpp"

namespace fullwarp::attn {

using namespace command;

namespace {

/// In the case's own dtype, so the file holds exactly the bits that flash produced.
void write_flash_output(const std::string& path, const Sweep& sweep, const measure::Workbench& bench) {
  const Case& shape = sweep.cases.front();
  const auto fused =
      std::ranges::find_if(sweep.backends, [](const auto& b) { return is_fused_and_ours(b->name()); });
  const auto backend = fused != sweep.backends.end() ? *fused : own_backend(AttentionBackend::flash);
  Tensor output;
  const auto failure = attempt([&] {
    const Inputs placed = place_inputs(*sweep.inputs, shape, bench);
    output = to_host(backend->output({shape, placed, bench}).view(), shape.dtype);
  });
  if (failure) throw Error("--output was not written: " + failure->reason);
  safetensors::write(path, {{"o", output.view()}});
}

int run_attention(const AttentionFlags& flags, const Invocation& invocation) {
  if (flags.output && !flags.input) throw InvalidInput("--output needs --input");
  if (flags.output == "-") throw InvalidInput("--output needs a file, not standard output");
  flags.measure.outputs.check(given({flags.input}), {flags.output});

  Sweep sweep{.protocol = flags.protocol, .rank = flags.suite.has_value()};
  sweep.seed = flags.seed.value_or(sweep.seed);
  Inputs inputs;
  if (flags.input) {
    inputs = read_inputs(*flags.input, flags.dtype);
    sweep.inputs = &inputs;
  }
  sweep.cases = flags.input ? std::vector{flags.with_mask(case_of(inputs, flags.like))} : flags.cases();

  const Device device = measure::choose_device(flags.measure.device);
  const int threads = flags.measure.threads.value_or(0);
  const std::vector<std::string> names = flags.backend_names();
  std::optional<Peers> peers;
  if (std::ranges::any_of(names, is_peer)) peers = load_peers(device, threads);
  for (const std::string& name : names)
    sweep.backends.push_back(find_backend(name, peers ? peers->backends : Backends{}));

  const measure::Workbench bench(device, threads);
  records::Environment environment =
      measure::describe_environment(device, threads, invocation.command_line());
  environment.attention = settings_of(sweep);
  environment.attention.input = flags.input;
  if (peers) environment.torch = peers->torch_version;
  if (!flags.measure.device && environment.no_gpu_reason)
    log("measuring the CPU: " + *environment.no_gpu_reason);

  const OutputClaim output(flags.output, OutputKind::attention_output);
  return measure_and_show(invocation.catalog, flags.measure.outputs.destinations(), [&](Recorder& recorder) {
    recorder.add(environment);
    run_sweep(sweep, bench, recorder, show_progress);
    if (flags.output) write_flash_output(*flags.output, sweep, bench);
  });
}

Action declare_attention(Flags flags) {
  const auto options = std::make_shared<AttentionFlags>();
  options->declare(flags);
  return [options](const Invocation& invocation) { return run_attention(*options, invocation); };
}

}  // namespace

Feature feature() {
  return {.commands = {{"attention", "Compare attention back ends by time, memory and error",
                        "fullwarp attention --seq 1k,4k --heads 32 --kv-heads 8 --dim 128 --dtype bf16",
                        declare_attention}},
          .results = results_provider()};
}

}  // namespace fullwarp::attn
