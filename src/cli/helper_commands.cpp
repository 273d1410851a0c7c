// The helpers that `run`, `profile` and `load` start, which are this same program.
#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/live_table.hpp"
#include "cluster/batch/worker.hpp"
#include "cluster/load/slurm_load.hpp"
#include "share/demo.hpp"
#include "share/machine/mps_daemon.hpp"
#include "share/run/keeper.hpp"

namespace fullwarp::cli {
namespace {

using Words = std::vector<std::string>;

template <void (*kWork)(const Words& words, const std::string& fullwarp)>
Action declare_helper(Flags /*flags*/) {  // NOLINT(performance-unnecessary-value-param): `Command` sets it.
  return [](const Invocation& invocation) {
    kWork(invocation.after_dashes(), invocation.executable);
    return kDone;
  };
}

void keep_job(const Words& /*words*/, const std::string& /*fullwarp*/) { share::keep_job(); }
void keep_mps(const Words& words, const std::string& /*fullwarp*/) {
  share::keep_mps(words.at(0), words.at(1), words.at(2));
}
void run_demo_job(const Words& words, const std::string& /*fullwarp*/) { share::run_demo_job(words.at(0)); }
void work_on_batch(const Words& words, const std::string& fullwarp) {
  cluster::work(cluster::WorkOrder::from(words), fullwarp, batch_listeners());
}
void lead_load(const Words& words, const std::string& fullwarp) { cluster::lead_load(words.at(0), fullwarp); }
void send_share(const Words& words, const std::string& /*fullwarp*/) {
  cluster::send_share(words.at(0), log);
}

}  // namespace

const Command kJobKeeperCommand{share::kKeeperCommand, "", "", declare_helper<keep_job>};
const Command kMpsKeeperCommand{share::kMpsKeeperCommand, "", "", declare_helper<keep_mps>, true};
const Command kDemoJobCommand{share::kDemoJobCommand, "", "", declare_helper<run_demo_job>, true};
const Command kSlurmWorkerCommand{cluster::kWorkerCommand, "", "", declare_helper<work_on_batch>, true};
const Command kLoadLeaderCommand{cluster::kLoadLeaderCommand, "", "", declare_helper<lead_load>, true};
const Command kLoadClientCommand{cluster::kLoadClientCommand, "", "", declare_helper<send_share>, true};

}  // namespace fullwarp::cli
