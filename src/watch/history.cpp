#include "watch/history.hpp"

#include <fmt/core.h>

#include "base/files.hpp"
#include "base/output_path.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"
#include "report/results_file.hpp"
#include "verify/gather/stored.hpp"

namespace fullwarp::watch {

History History::read(const std::filesystem::path& path, const report::Catalog& catalog) {
  if (!holds_data(path)) return {};
  const std::vector<Run> runs = report::read_results(catalog, path).runs;
  if (runs.size() != 1 || runs.front().count<records::WatchState>() != 1)
    throw InvalidInput(
        fmt::format("{} is not a history of `watch`. Give --history another file", quote(path.native())));
  const Run& run = runs.front();
  History history{verify::machine_of(run),
                  run.all<records::Finding>(),
                  {run.all<records::BaselineGpu>(), run.all<records::ProbeHistory>()},
                  run.all<records::Change>(),
                  run.all<records::WatchState>().front()};
  if (history.state.version > records::WatchState::kVersion)
    throw InvalidInput(fmt::format(
        "{} was written by a later fullwarp. Upgrade, or give --history another file", quote(path.native())));
  return history;
}

void History::write(const std::filesystem::path& path) const {
  ReplacedFile file(path);
  SecretFilter secrets;
  const auto write_one = [&](const auto& value) {
    file.write(secrets.hide(Record::of(value)).line() + "\n");
  };
  const auto write_lists = [&](const auto&... lists) { (std::ranges::for_each(lists, write_one), ...); };
  write_one(machine.environment);
  write_one(state);
  if (machine.platform) write_one(*machine.platform);
  write_lists(machine.gpus, machine.software, machine.probes, machine.xids, findings, baseline.gpus,
              baseline.probes, changes);
  write_one(records::End{records::End::kComplete});
  file.commit();
}

void History::add_change(const records::Change& change) {
  constexpr std::size_t kMostChanges = 1000;
  if (changes.size() >= kMostChanges) changes.erase(changes.begin());
  changes.push_back(change);
}

}  // namespace fullwarp::watch
