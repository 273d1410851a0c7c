#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base/process.hpp"
#include "base/units.hpp"
#include "jobs/plan/policy.hpp"

namespace fullwarp::jobs {

struct Job {
  std::string name;
  /// The program and its arguments. Empty if `command` is a line of shell.
  std::vector<std::string> words{};
  /// As the user wrote it.
  std::string command;
  /// Absolute.
  std::string directory{};
  Variables environment{};
  std::optional<std::size_t> memory_bytes{}, host_bytes{};
  std::optional<double> cores{};
  std::optional<Seconds> timeout{};
  int retries = 0;
  /// The jobs that must succeed first, and those that must only have ended, by their positions in the
  /// batch. `JobQueue::add` turns them into ids.
  std::vector<std::size_t> dependencies{}, waits_for{};
  std::optional<std::string> device{};
  /// Counted from 0.
  std::optional<int> partition{};
  Limits limits{};
  bool has_own_name = false;
  /// The job's file starts with a `#!` for bash. Only the stored keys depend on that.
  bool has_bash_shebang = false;
  /// "file:line"
  std::string where{};

  /// The program and arguments that run the job.
  [[nodiscard]] std::vector<std::string> launch_words() const;

  /// Throws `InvalidInput`: `why` completes "job NAME ...".
  [[noreturn]] void refuse(std::string_view why) const;
};

/// How each GPU is divided into equal parts.
struct Partitions {
  int count = 0;
  int multiprocessors = 0;
};

struct Batch {
  std::vector<Job> jobs;
  /// As the file sets them. Flags override them.
  std::optional<Policy> policy{};
  std::optional<Partitions> partitions{};
};

[[nodiscard]] std::string name_of(Policy policy);
/// "2x16"
[[nodiscard]] std::string name_of(const Partitions& partitions);
/// These throw `InvalidInput`.
[[nodiscard]] Policy parse_policy(std::string_view text);
[[nodiscard]] Partitions parse_partitions(std::string_view text);

/// Throws `Unsupported` if there is no bash.
[[nodiscard]] Job shell_job(const std::string& line);
[[nodiscard]] Job program_job(const std::vector<std::string>& words);

/// Names each job that has no name after its program, with a number where several would have the same.
void name_jobs(std::vector<Job>& jobs);

/// The first job whose directory is missing, or null. One with dependencies does not count, since they may
/// make its directory.
[[nodiscard]] const Job* find_missing_directory(const std::vector<Job>& jobs);

}  // namespace fullwarp::jobs
