#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "jobs/queue/job.hpp"

// The names under which things are stored. Changing how one is made orphans what users have stored.
namespace fullwarp::jobs {

/// 32 hexadecimal digits.
[[nodiscard]] std::string digest(std::string_view bytes);

/// fullwarp's folder under XDG_CACHE_HOME or XDG_STATE_HOME. Throws `InvalidInput` if there is no home.
[[nodiscard]] std::filesystem::path cache_folder();
[[nodiscard]] std::filesystem::path state_folder();

/// For the journal: each job's command, directory, environment and own name, and which of its like it is. A
/// list can then be edited between a run and its resumption.
[[nodiscard]] std::vector<std::string> journal_keys(const std::vector<Job>& jobs);

/// For the cache: a job's command, directory and environment, with the size and time of each program or
/// script that it names.
class ProfileKeys {
 public:
  [[nodiscard]] std::string of(const Job& job);

 private:
  [[nodiscard]] const std::string& stamp_of(const std::string& directory, std::string_view word,
                                            bool is_program);

  std::map<std::string, std::string> stamps_;
};

}  // namespace fullwarp::jobs
