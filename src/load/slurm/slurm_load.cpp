#include "load/slurm/slurm_load.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/interrupt.hpp"
#include "base/line_reader.hpp"
#include "command/console.hpp"
#include "device/cpu/host.hpp"
#include "fullwarp/core/error.hpp"
#include "load/slurm/merge.hpp"
#include "load/slurm/start_barrier.hpp"
#include "slurm/submit_and_wait.hpp"

namespace fullwarp::load {
namespace {

namespace fs = std::filesystem;

/// For each load and step, in their order, the results of each client.
using ResultsByLoad = std::vector<std::vector<ClientResults>>;

fs::path records_of(const fs::path& folder, std::int64_t rank) {
  return folder / fmt::format("client-{}.jsonl", rank);
}
fs::path status_file_of(const fs::path& folder, std::int64_t rank) {
  return folder / fmt::format("client-{}.ending", rank);
}

/// The arguments go through a file, since other users could see API keys on a command line.
void write_arguments(const fs::path& folder, const LoadArguments& arguments, bool wants_requests) {
  std::vector<std::string> words{wants_requests ? "1" : "", arguments.scenario.value_or("")};
  for (const Setting& setting : arguments.settings)
    words.insert(words.end(), {std::string(setting.option->name), setting.value});
  make_folder(folder);
  std::error_code not_ours;
  fs::permissions(folder, fs::perms::owner_all, not_ours);
  write_file(folder / "order", join(words, std::string_view("\0", 1)));
}

void remove_arguments(const fs::path& folder) {
  std::error_code ignored;
  fs::remove(folder / "order", ignored);
}

LoadArguments read_arguments(const fs::path& folder, bool& wants_requests) {
  const std::string text = read_file(folder / "order", 64 * kMiB);
  const std::vector<std::string_view> words = split(text, '\0');
  wants_requests = !words.at(0).empty();
  LoadArguments arguments;
  if (!words.at(1).empty()) arguments.scenario = words[1];
  for (std::size_t next = 2; next < words.size(); next += 2)
    arguments.settings.push_back(flag_setting(words[next], std::string(words.at(next + 1))));
  return arguments;
}

/// Copies a client's `request` records to the recorder, and adds its other records to `all`.
void read_client(const fs::path& folder, std::size_t rank, std::size_t nodes, ResultsByLoad& all,
                 Recorder& recorder) {
  records::Client client;
  const auto of = [&](const records::LoadKey& key) -> ClientResults& {
    auto found = std::ranges::find(all, key, [](const auto& load) { return load.front().client.key; });
    if (found == all.end()) found = all.emplace(found, nodes, ClientResults{{key}});
    client.key = key;
    (*found)[rank].client = client;
    return (*found)[rank];
  };
  std::string requests;
  LineReader(records_of(folder, static_cast<std::int64_t>(rank))).read([&](std::string_view line) {
    if (line.starts_with(R"({"kind":"request",)")) {
      if (requests.append(line).append(1, '\n').size() > kMiB)
        recorder.stream_lines(std::exchange(requests, {}));
      return;
    }
    const Record record = Record::parse(line);
    const std::string kind = record.kind();
    if (kind == records::Client::kKind) client = record.as<records::Client>();
    if (kind == records::Second::kKind)
      of(record.as<records::LoadKey>()).seconds.push_back(record.as<records::Second>());
    if (kind == ClientHistograms::kKind)
      of(record.as<records::LoadKey>()).histograms = record.as<ClientHistograms>();
    if (kind == records::Summary::kKind)
      of(record.as<records::LoadKey>()).summary = record.as<records::Summary>();
  });
  recorder.stream_lines(requests);
}

records::Client with_figures(records::Client client, const records::Summary& summary) {
  client.sent = summary.sent;
  client.ok = summary.ok;
  client.failed = summary.failed;
  client.latency_p99_ms = summary.latency_ms.value_or(records::Distribution{}).p99;
  client.send_lag_p99_ms = summary.send_lag_ms.value_or(records::Distribution{}).p99;
  client.limit = summary.limit;
  return client;
}

/// A client's status file holds this once it has sent its whole shard, and otherwise its error.
constexpr std::string_view kWhole = "whole";

bool gather_results(const fs::path& folder, const std::string& id, const std::vector<Spec>& specs, int nodes,
                    Recorder& recorder) {
  ResultsByLoad all;
  std::optional<std::string> error;
  bool is_whole = true;
  for (int rank = 0; rank < nodes; ++rank) {
    const std::optional<std::string> status = read_system_file(status_file_of(folder, rank));
    is_whole = is_whole && status == kWhole;
    if (status && status != kWhole && !error) error = status;
    if (std::error_code unreadable; fs::exists(records_of(folder, rank), unreadable))
      read_client(folder, static_cast<std::size_t>(rank), static_cast<std::size_t>(nodes), all, recorder);
  }
  bool passed = true;
  for (const std::vector<ClientResults>& load : all) {
    for (const records::Second& second : merge_seconds(load)) recorder.add(second);
    if (!std::ranges::all_of(load, [](const ClientResults& one) { return one.summary.has_value(); }))
      continue;
    for (const ClientResults& one : load)
      recorder.add(with_figures(one.client, one.summary.value_or(records::Summary())));
    const Spec& spec = *std::ranges::find(specs, load.front().client.key.load, &Spec::name);
    records::Summary summary = merge_summaries(load, spec.objectives);
    if (!is_whole && load.front().client.key.step == all.back().front().client.key.step)
      summary.passed = false;
    passed = passed && summary.passed == true;
    recorder.add(summary);
  }
  stop_if_interrupted();
  if (!is_whole)
    throw Error(error.value_or("not every client sent its share: " +
                               slurm::describe_job_output(folder / "slurm-", id)));
  return passed;
}

}  // namespace

std::vector<Spec> LoadArguments::specs(Shard shard) const {
  std::vector<Spec> all = scenario ? read_scenario(*scenario, settings) : std::vector{make_spec(settings)};
  for (Spec& spec : all) spec.shard = shard;
  return all;
}

bool run_on_nodes(const LoadArguments& arguments, int nodes, const slurm::Slurm& slurm,
                  const fs::path& folder, const std::string& fullwarp, Recorder& recorder) {
  const std::vector<Spec> specs = arguments.specs({0, nodes});
  write_arguments(folder, arguments, recorder.has_files());
  std::string id;
  const auto submit = [&] {
    // One thread sends, and another writes.
    id = slurm.submit({{fullwarp, kLoadLeaderCommand, "--", fs::absolute(folder)}, folder / "slurm-"},
                      slurm.options().asks_for_cores() ? std::vector<std::string>()
                                                       : std::vector<std::string>{"--cpus-per-task=2"},
                      {fmt::format("--nodes={}", nodes), "--ntasks-per-node=1"});
    command::log(fmt::format("submitted Slurm job {}; its log is in {}", id, folder.native()));
  };
  try {
    slurm::submit_and_wait(slurm, submit, command::show_progress);
  } catch (const Error&) {
    remove_arguments(folder);
    throw;
  }
  remove_arguments(folder);
  const bool passed = gather_results(folder, id, specs, nodes, recorder);
  std::error_code ignored;
  for (int rank = 0; rank < nodes; ++rank) {
    fs::remove(records_of(folder, rank), ignored);
    fs::remove(status_file_of(folder, rank), ignored);
  }
  return passed;
}

void lead_load(const std::vector<std::string>& words, const std::string& fullwarp) {
  // Every client has read the arguments by the first barrier, and the submitter may be killed later.
  lead_clients({fullwarp, kLoadClientCommand, "--", words.at(0)}, [&] { remove_arguments(words[0]); });
  remove_arguments(words[0]);
}

void send_shard(const std::vector<std::string>& words, const std::string& /*fullwarp*/) {
  const fs::path folder = words.at(0);
  const Shard shard{slurm_number("SLURM_PROCID"), slurm_number("SLURM_NTASKS")};
  const std::string node = cpu::host_name();
  catch_interrupts();
  try {
    Recorder recorder({records_of(folder, shard.index)});
    ClientGroup group{[&] {
      const SyncedStart synced = wait_at_barrier(shard.index);
      recorder.stream(records::Client{{}, node, synced.clock_offset_ms, synced.clock_error_ms});
      return synced.start;
    }};
    const LoadArguments arguments = read_arguments(folder, group.wants_requests);
    const Progress with_node = [&](std::string_view text) {
      command::log(fmt::format("{}: {}", node, text));
    };
    static_cast<void>(LoadRunner(arguments.specs(shard), false, {[](std::string_view) {}, with_node, &group})
                          .run(recorder));
  } catch (const Error& error) {
    write_file(status_file_of(folder, shard.index), fmt::format("on {}: {}", node, error.what()));
    throw;
  } catch (const Interrupted&) {
    leave_barrier();
    if (interrupting_signal() != 0)
      write_file(status_file_of(folder, shard.index), fmt::format("on {}: a signal ended the client", node));
    return;
  }
  write_file(status_file_of(folder, shard.index), kWhole);
}

}  // namespace fullwarp::load
