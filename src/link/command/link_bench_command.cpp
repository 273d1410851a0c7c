#include <fmt/core.h>

#include <memory>

#include "command/console.hpp"
#include "command/outputs.hpp"
#include "fullwarp/core/error.hpp"
#include "link/command/bench.hpp"
#include "link/command/feature.hpp"
#include "measure/active_device.hpp"
#include "measure/environment.hpp"

namespace fullwarp::link {

using namespace command;

namespace {

constexpr std::int64_t kLargestLinkCount = 100'000'000;

std::size_t size_above_zero(const std::string& text) {
  // A small size is usually typed with no unit.
  const std::size_t bytes =
      parse_bytes(text.find_first_not_of("0123456789") == std::string::npos ? text + "B" : text);
  if (bytes == 0 || bytes > 1024 * kGiB * 64) throw InvalidInput("it must be from 1 byte to 64 TiB");
  return bytes;
}

Action declare_link_bench(Flags flags) {
  struct Options {
    BenchPlan plan;
    std::vector<std::size_t> handoff_bytes;
    std::optional<Device> device;
    OutputFlags outputs;
  };
  const auto options = std::make_shared<Options>();
  BenchPlan& plan = options->plan;
  const auto count = [&](const char* name, const char* what, std::int64_t& value) {
    flags.option(name, "N", fmt::format("{} (default: {})", what, value), [&value](const std::string& text) {
      value = Flags::count_within(text, 1, kLargestLinkCount);
    });
  };
  const auto size = [&](const char* name, const char* what, std::size_t& value) {
    flags.option(
        name, "SIZE",
        fmt::format("{} (default: {})", what, value < kMiB ? std::to_string(value) : format_bytes(value)),
        [&value](const std::string& text) { value = size_above_zero(text); });
  };
  declare_device(flags, options->device);
  count("--rounds", "Rounds, of which the median counts", plan.rounds);
  size("--pool-size", "The pool that is created", plan.pool_bytes);
  count("--allocations", "Asynchronous allocations; ten times as many are freed at once", plan.allocations);
  size("--allocation-size", "Of each", plan.allocation_bytes);
  count("--packs", "Packs, and as many unpacks", plan.packs);
  size("--pack-size", "Of each", plan.pack_bytes);
  count("--serializations", "Serialisations of an fp32 tensor", plan.serializations);
  count("--rows", "Its rows", plan.rows);
  count("--columns", "Its columns", plan.columns);
  count("--messages", "Small messages", plan.messages);
  size("--message-size", "Of each", plan.message_bytes);
  count("--batch", "Messages in a batch", plan.batch);
  flags.list("--handoff-sizes", "SIZES", "Tensors to hand to another process (default: 4kB,4MB,256MB)",
             [options](const std::string& text) { options->handoff_bytes.push_back(size_above_zero(text)); });
  options->outputs.declare(flags);

  return [options](const Invocation& invocation) {
    BenchPlan chosen = options->plan;
    chosen.device = measure::choose_device(options->device);
    chosen.reader_command = {invocation.executable, kLinkReaderCommand.name};
    if (!options->handoff_bytes.empty()) chosen.handoff_bytes = options->handoff_bytes;
    options->outputs.check();
    return measure_and_show(invocation.catalog, options->outputs.destinations(), [&](Recorder& recorder) {
      recorder.add(measure::describe_environment(chosen.device, 0, invocation.command_line()));
      run_bench(chosen, recorder, show_progress);
    });
  };
}

Action declare_link_reader(Flags flags) {
  const auto names = std::make_shared<std::vector<std::string>>();
  flags.operands("NAME", "", *names);
  return [names](const Invocation&) {
    read_until_closed(names->front());
    return kDone;
  };
}

}  // namespace

const Command kLinkBenchCommand{"bench", "Time the pool, the frames, the batcher and the hand-off",
                                "fullwarp link bench", declare_link_bench};
const Command kLinkReaderCommand{"link-reader", "", "", declare_link_reader};

}  // namespace fullwarp::link
