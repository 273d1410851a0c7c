#include "cluster/sbatch_options.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "core/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::cluster {
namespace {

bool is_any_set(std::initializer_list<const char*> variables) {
  return std::ranges::any_of(variables, [](const char* name) { return std::getenv(name) != nullptr; });
}

}  // namespace

SbatchOptions::SbatchOptions(std::vector<std::string> words) : words_(std::move(words)) {
  const auto refuse = [&](std::initializer_list<std::string_view> spellings, std::string_view why) {
    if (value_of(spellings))
      throw InvalidInput(fmt::format("sbatch's {} cannot be passed on: {}", *spellings.begin(), why));
  };
  refuse({"--nodes", "-N"}, "give --nodes before the --");
  refuse({"--clusters", "-M"}, "set SLURM_CLUSTERS, which squeue and scancel read too");
  refuse({"--job-name", "-J"}, "fullwarp knows its jobs by their name. Use --comment");
  for (const auto& [name, letter] : {std::pair("--array", "-a"),
                                     {"--wait", "-W"},
                                     {"--ntasks", "-n"},
                                     {"--wrap", ""},
                                     {"--test-only", ""}})
    refuse({name, letter}, "fullwarp submits and watches the jobs itself");
  // sbatch would take such a word for the script.
  for (std::size_t i = 0; i < words_.size(); ++i) {
    const bool may_be_a_value =
        i > 0 && words_[i - 1].starts_with('-') && words_[i - 1].find('=') == std::string::npos;
    if (!words_[i].starts_with('-') && !may_be_a_value)
      throw InvalidInput(
          fmt::format("{} is not an option. What follows -- goes to sbatch", quote(words_[i])));
  }
}

std::optional<std::string> SbatchOptions::value_of(std::initializer_list<std::string_view> spellings) const {
  std::optional<std::string> value;
  for (std::size_t i = 0; i < words_.size(); ++i) {
    for (const std::string_view spelling : spellings) {
      if (spelling.empty() || !words_[i].starts_with(spelling)) continue;
      const std::string rest = words_[i].substr(spelling.size());
      if (rest.empty()) {
        value = i + 1 < words_.size() && !words_[i + 1].starts_with('-') ? words_[i + 1] : "";
      } else if (!spelling.starts_with("--")) {
        value = rest;
      } else if (rest.starts_with('=')) {
        value = rest.substr(1);
      }
    }
  }
  return value;
}

bool SbatchOptions::asks_for_gpus() const {
  return value_of({"--gres", "--gpus", "-G", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket"}) ||
         is_any_set({"SBATCH_GRES", "SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_TASK"});
}

bool SbatchOptions::asks_for_cores() const {
  return value_of({"--cpus-per-task", "-c", "--cpus-per-gpu", "--mincpus", "--exclusive"}) ||
         is_any_set({"SBATCH_CPUS_PER_GPU", "SBATCH_EXCLUSIVE"});
}

}  // namespace fullwarp::cluster
