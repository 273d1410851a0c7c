#include <fmt/core.h>

#include <memory>

#include "base/device_name.hpp"
#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "command/console.hpp"
#include "command/outputs.hpp"
#include "fullwarp/link/weights.hpp"
#include "link/channel/control_block.hpp"
#include "link/command/feature.hpp"
#include "link/command/records.hpp"
#include "link/command/results.hpp"
#include "link/command/transfer.hpp"
#include "measure/active_device.hpp"
#include "measure/environment.hpp"

namespace fullwarp::link {

using namespace command;

namespace {

Timeout as_timeout(const std::optional<Seconds>& limit) {
  if (!limit) return std::nullopt;
  if (*limit > std::chrono::years(100)) return std::chrono::nanoseconds::max();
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
  } catch (const PeerLost& error) {
    log(error.what());
    return kFailed;
  } catch (const TimedOut& error) {
    log(error.what());
    return kFailed;
  }
  clear_progress();
  return kDone;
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
  flags.count("--readers", "Wait for so many receivers (default: 1)", 1, kMostReaders, options->readers);
  flags.toggle("--queue", "Give each file to one receiver, and not to all", options->queue);
  flags.time_limit("--timeout", "For each wait (default: 10m for the other end to come, then none)",
                   options->timeout);
  return [options](const Invocation&) {
    if (options->operands.size() < 2)
      throw InvalidInput("give the channel's name, and then at least one file");
    const SendOptions sending{options->operands.front(),
                              {options->operands.begin() + 1, options->operands.end()},
                              measure::choose_device(options->device),
                              options->queue ? Delivery::queue : Delivery::broadcast,
                              options->readers.value_or(1),
                              as_timeout(options->timeout)};
    const int status = run_transfer([&] { send_files(sending, show_progress); });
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
  flags.time_limit("--timeout", "For each wait (default: 10m for the other end to come, then none)",
                   options->timeout);
  return [options](const Invocation&) {
    if (!options->name || !options->out) throw InvalidInput("give the channel's name, and --out DIR");
    return run_transfer([&] {
      receive_files(options->name.value_or(""), options->out.value_or(""), as_timeout(options->timeout),
                    show_progress);
    });
  };
}

Action declare_link_share(Flags flags) {
  struct Options {
    std::optional<std::string> name, model;
    std::optional<Device> device;
  };
  const auto options = std::make_shared<Options>();
  flags.operand("NAME", "The name that workers attach to", options->name);
  flags.operand("MODEL", "A .safetensors file, or a folder of them", options->model);
  declare_device(flags, options->device);
  return [options](const Invocation&) {
    if (!options->name || !options->model)
      throw InvalidInput("give a name, and then the model's file or folder");
    const std::string name = options->name.value_or("");
    const Device device = measure::choose_device(options->device);
    return run_transfer([&] {
      show_progress("reading " + printable(options->model.value_or("")));
      const SharedWeights weights =
          SharedWeights::from_safetensors(name, options->model.value_or(""), device, stop_if_interrupted);
      log(fmt::format("sharing {} on {} as {}, until Ctrl-C or a new version", format_bytes(weights.bytes()),
                      name_of(device), name));
      while (!weights.wait_until_ended(std::chrono::milliseconds(200))) stop_if_interrupted();
      log(fmt::format("a new version of {} has taken its place", name));
    });
  };
}

records::Weights record_of(const WeightsStatus& status) {
  records::Weights weights{.name = status.name,
                           .shared = status.shared,
                           .sharer_pid = status.sharer_pid,
                           .device = status.gpu_uuid.empty() ? "cpu" : status.gpu_uuid,
                           .size_mib = to_mib(status.bytes)};
  for (const int pid : status.worker_pids) weights.workers.push_back({pid});
  return weights;
}

records::Channel record_of(const ChannelStatus& status) {
  records::Channel channel{status.name, status.pid};
  if (status.pool.max_bytes == 0) return channel;
  channel.delivery = status.delivery == Delivery::queue ? "queue" : "broadcast";
  channel.device = status.gpu_uuid.empty() ? "cpu" : status.gpu_uuid;
  auto& readers = channel.readers.emplace();
  for (const ChannelStatus::Reader& reader : status.readers) readers.push_back({reader.pid, reader.held});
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
    return measure_and_show(invocation.catalog, outputs->destinations(), [&](Recorder& recorder) {
      recorder.add(measure::describe_host(invocation.command_line()));
      const std::vector<ChannelStatus> channels = list_channels();
      for (const ChannelStatus& status : channels) recorder.add(record_of(status));
      const std::vector<WeightsStatus> models = list_weights();
      for (const WeightsStatus& status : models) recorder.add(record_of(status));
      if (channels.empty() && models.empty()) log("you have no channel open, and no shared weights");
    });
  };
}

Action declare_link(Flags flags) {
  const auto chosen = std::make_shared<Action>();
  for (const Command& command :
       {kLinkBenchCommand,
        Command{"share", "Keep one copy of a model's weights for any process to attach to",
                "fullwarp link share llama ./Llama-3.1-8B", declare_link_share},
        Command{"send", "Send each file, and wait until the receivers have stored it",
                "fullwarp link send weights a.safetensors b.safetensors", declare_link_send},
        Command{"recv", "Write each message to a file, until the sender has gone",
                "fullwarp link recv weights --out got", declare_link_recv},
        Command{"status", "Show your shared weights and channels, and who holds them", "fullwarp link status",
                declare_link_status}}) {
    const auto action = std::make_shared<Action>();
    *action = command.declare(flags.subcommand(command.name, command.description, command.example,
                                               [chosen, action] { *chosen = *action; }));
  }
  return [chosen](const Invocation& invocation) { return (*chosen)(invocation); };
}

}  // namespace

Feature feature() {
  return {.commands = {{"link", "Share weights and pass tensors between processes", "fullwarp link bench",
                        declare_link},
                       kLinkReaderCommand},
          .results = results_provider()};
}

}  // namespace fullwarp::link
