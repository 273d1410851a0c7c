#include "jobs/queue/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <set>

#include "base/names.hpp"
#include "base/secrets.hpp"
#include "base/shell.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::jobs {
namespace {

constexpr auto kPolicies = std::to_array<Named<Policy>>({{"auto", Policy::automatic},
                                                         {"serial", Policy::serial},
                                                         {"timeslice", Policy::timeslice},
                                                         {"mps", Policy::mps},
                                                         {"kernel", Policy::kernel}});

/// The name of the script if the command starts an interpreter, and otherwise of its program.
std::string program_of(std::string_view command) {
  std::string program;
  for (std::string_view word : split(command.substr(0, command.find('\n')), ' ')) {
    if (word.empty() || word.find('=') != std::string_view::npos) continue;
    word = word.substr(word.rfind('/') + 1);
    std::string name(word.substr(0, word.find_first_of(";|&<>")));
    std::erase_if(
        name, [](char letter) { return std::string_view("'\"(){}").find(letter) != std::string_view::npos; });
    if (program.empty()) {
      program = name;
      if (!name.empty() && !name.starts_with("python") && name != "bash" && name != "sh") break;
    } else if (name.ends_with(".py") || name.ends_with(".sh")) {
      return name;
    }
  }
  constexpr std::size_t kLongest = 40;
  return program.empty() || program.size() > kLongest ? "job" : program;
}

}  // namespace

std::vector<std::string> Job::launch_words() const {
  return words.empty() ? shell_words(command, BackgroundJobs::awaited) : words;
}

void Job::refuse(std::string_view why) const {
  throw InvalidInput(fmt::format("{}{}job {} {}", where, where.empty() ? "" : ": ", quote(name), why));
}

std::string name_of(Policy policy) { return name_in(kPolicies, policy); }

std::string name_of(const Partitions& partitions) {
  return fmt::format("{}x{}", partitions.count, partitions.multiprocessors);
}

Policy parse_policy(std::string_view text) { return value_in(kPolicies, "policy", text); }

Partitions parse_partitions(std::string_view text) {
  const std::string lower = to_lower(text);
  const std::vector<std::string_view> numbers = split(lower, 'x');
  if (numbers.size() != 2)
    throw InvalidInput(
        fmt::format("{} is not a count and a size in multiprocessors, such as 2x16", quote(text)));
  const std::int64_t count = parse_count(numbers[0]);
  const std::int64_t size = parse_count(numbers[1]);
  constexpr std::int64_t kBeyondAnyGpu = 1024;
  if (std::min(count, size) < 1 || std::max(count, size) > kBeyondAnyGpu)
    throw InvalidInput(fmt::format("both numbers of {} must be from 1 to {}", quote(text), kBeyondAnyGpu));
  return {static_cast<int>(count), static_cast<int>(size)};
}

Job shell_job(const std::string& line) {
  static_cast<void>(bash_path());
  return {.command = line, .directory = std::filesystem::current_path()};
}

Job program_job(const std::vector<std::string>& words) {
  return {.words = words, .command = shell_line(words), .directory = std::filesystem::current_path()};
}

void name_jobs(std::vector<Job>& jobs) {
  std::set<std::string> taken;
  std::map<std::string, std::vector<Job*>> by_program;
  for (Job& job : jobs) {
    if (job.name.empty()) {
      by_program[program_of(hide_secrets(job.command))].push_back(&job);
    } else if (!taken.insert(job.name).second) {
      job.refuse("has the name of an earlier job. Give each its own");
    }
  }
  for (const auto& [program, alike] : by_program) {
    for (std::size_t i = 0; i < alike.size(); ++i)
      alike[i]->name = unique_name(alike.size() == 1 ? program : fmt::format("{}-{}", program, i + 1), taken);
  }
}

const Job* find_missing_directory(const std::vector<Job>& jobs) {
  std::set<std::string> checked;
  for (const Job& job : jobs) {
    std::error_code unreadable;
    if (job.dependencies.empty() && checked.insert(job.directory).second &&
        !std::filesystem::is_directory(job.directory, unreadable))
      return &job;
  }
  return nullptr;
}

}  // namespace fullwarp::jobs
