#include <fmt/core.h>

#include <memory>

#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/outputs.hpp"
#include "core/device_name.hpp"
#include "core/interrupt.hpp"
#include "core/records/link.hpp"
#include "core/text.hpp"
#include "link/channel/board.hpp"
#include "link/tools/bench.hpp"
#include "link/tools/transfer.hpp"
#include "measure/environment.hpp"
#include "measure/workbench.hpp"

namespace fullwarp::cli {
namespace {

constexpr std::int64_t kLargestLinkCount = 100'000'000;

std::size_t size_above_zero(const std::string& text) {
  // A small size is usually typed with no unit.
  const std::size_t bytes =
      parse_bytes(text.find_first_not_of("0123456789") == std::string::npos ? text + "B" : text);
  if (bytes == 0 || bytes > 1024 * kGiB * 64) throw InvalidInput("it must be from 1 byte to 64 TiB");
  return bytes;
}

link::Timeout as_timeout(const std::optional<Seconds>& limit) {
  if (!limit || *limit > std::chrono::years(100)) return std::nullopt;
  return std::chrono::duration_cast<std::chrono::nanoseconds>(*limit);
}

/// A peer that has gone, or never came, is a failure of the run and not of the command line.
int run_transfer(const std::function<void()>& transfer) {
  catch_interrupts();
  try {
    transfer();
  } catch (const Interrupted&) {
    log("interrupted");
    return 128 + interrupting_signal();
  } catch (const link::PeerLost& error) {
    log(error.what());
    return kFailed;
  } catch (const link::TimedOut& error) {
    log(error.what());
    return kFailed;
  }
  clear_progress();
  return kDone;
}

Action declare_link_bench(Flags flags) {
  struct Options {
    link::BenchPlan plan;
    std::vector<std::size_t> handoff_bytes;
    std::optional<Device> device;
    OutputFlags outputs;
  };
  const auto options = std::make_shared<Options>();
  link::BenchPlan& plan = options->plan;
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
    link::BenchPlan chosen = options->plan;
    chosen.device = measure::choose_device(options->device);
    chosen.reader_command = invocation.link_reader();
    if (!options->handoff_bytes.empty()) chosen.handoff_bytes = options->handoff_bytes;
    options->outputs.check();
    return measure_and_show(options->outputs.destinations(), [&](Recorder& recorder) {
      recorder.add(measure::describe_environment(chosen.device, 0, invocation.command_line()));
      link::run_bench(chosen, recorder, show_progress);
    });
  };
}

Action declare_link_send(Flags flags) {
  struct Options {
    std::vector<std::string> operands;
    std::optional<Device> device;
    std::optional<std::size_t> readers;
    std::optional<Seconds> timeout;
    bool queue = false;
  };
  const auto options = std::make_shared<Options>();
  flags.operands("NAME_AND_FILES", "The channel's name, and then .safetensors files", options->operands);
  declare_device(flags, options->device);
  flags.count("--readers", "Wait for so many receivers (default: 1)", 1, link::kMostReaders,
              options->readers);
  flags.toggle("--queue", "Give each file to one receiver, and not to all", options->queue);
  flags.time_limit("--timeout", "For each wait (default: none)", options->timeout);
  return [options](const Invocation&) {
    if (options->operands.size() < 2)
      throw InvalidInput("give the channel's name, and then at least one file");
    const link::Sending sending{options->operands.front(),
                                {options->operands.begin() + 1, options->operands.end()},
                                measure::choose_device(options->device),
                                options->queue ? link::Delivery::queue : link::Delivery::broadcast,
                                options->readers.value_or(1),
                                as_timeout(options->timeout)};
    const int status = run_transfer([&] { link::send_files(sending, show_progress); });
    if (status == kDone)
      log(fmt::format("sent {} of {} files, through {}", sending.files.size(), sending.files.size(),
                      name_of(sending.device)));
    return status;
  };
}

Action declare_link_recv(Flags flags) {
  struct Options {
    std::optional<std::string> name, out;
    std::optional<Seconds> timeout;
  };
  const auto options = std::make_shared<Options>();
  flags.operand("NAME", "The channel's name", options->name);
  flags.path("--out", "DIR", "Where 0.safetensors, 1.safetensors and so on go", options->out);
  flags.time_limit("--timeout", "For each wait (default: none)", options->timeout);
  return [options](const Invocation&) {
    if (!options->name || !options->out) throw InvalidInput("give the channel's name, and --out DIR");
    return run_transfer([&] {
      link::receive_files(options->name.value_or(""), options->out.value_or(""), as_timeout(options->timeout),
                          show_progress);
    });
  };
}

records::Channel record_of(const link::ChannelStatus& status) {
  records::Channel channel{status.name, status.pid};
  if (status.pool.max_bytes == 0) return channel;
  channel.delivery = status.delivery == link::Delivery::queue ? "queue" : "broadcast";
  channel.device = status.gpu_uuid.empty() ? "cpu" : status.gpu_uuid;
  auto& readers = channel.readers.emplace();
  for (const link::ChannelStatus::Reader& reader : status.readers)
    readers.push_back({reader.pid, reader.held});
  channel.published = status.published;
  channel.in_flight = status.in_flight;
  channel.abandoned = status.abandoned;
  channel.used_mib = to_mib(status.pool.used_bytes);
  channel.reserved_mib = to_mib(status.pool.reserved_bytes);
  channel.max_mib = to_mib(status.pool.max_bytes);
  return channel;
}

Action declare_link_status(Flags flags) {
  const auto outputs = std::make_shared<OutputFlags>();
  outputs->declare(flags);
  return [outputs](const Invocation& invocation) {
    outputs->check();
    return measure_and_show(outputs->destinations(), [&](Recorder& recorder) {
      recorder.add(measure::describe_host(invocation.command_line()));
      const std::vector<link::ChannelStatus> channels = link::list_channels();
      for (const link::ChannelStatus& status : channels) recorder.add(record_of(status));
      if (channels.empty()) log("you have no channel open");
    });
  };
}

Action declare_link_reader(Flags flags) {
  const auto names = std::make_shared<std::vector<std::string>>();
  flags.operands("NAME", "", *names);
  return [names](const Invocation&) {
    link::read_until_closed(names->front());
    return kDone;
  };
}

Action declare_link(Flags flags) {
  const auto chosen = std::make_shared<Action>();
  for (const Command& command :
       {Command{"bench", "Time the pool, the frames, the batcher and the hand-off", "fullwarp link bench",
                declare_link_bench},
        Command{"send", "Wait for a receiver, and publish each file",
                "fullwarp link send weights a.safetensors b.safetensors", declare_link_send},
        Command{"recv", "Write each message to a file, until the sender has gone",
                "fullwarp link recv weights --out got", declare_link_recv},
        Command{"status", "Show your channels, their readers and their memory", "fullwarp link status",
                declare_link_status}}) {
    const auto action = std::make_shared<Action>();
    *action = command.declare(flags.subcommand(command.name, command.description, command.example,
                                               [chosen, action] { *chosen = *action; }));
  }
  return [chosen](const Invocation& invocation) { return (*chosen)(invocation); };
}

}  // namespace

const Command kLinkCommand{"link", "Pass tensors between processes without a copy", "fullwarp link bench",
                           declare_link};
const Command kLinkReaderCommand{"link-reader", "", "", declare_link_reader};

}  // namespace fullwarp::cli
