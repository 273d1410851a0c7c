#include "jobs/slurm/earlier_spool.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error_context.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"
#include "jobs/queue/job_files.hpp"
#include "jobs/slurm/spool.hpp"
#include "jobs/slurm/spool_state.hpp"
#include "slurm/slurm.hpp"

namespace fullwarp::jobs {
namespace {

namespace fs = std::filesystem;

struct EarlierSpool {
  std::optional<SpoolHead> head;
  std::vector<JobEvent> events;
  std::optional<std::string> damage;
};

EarlierSpool read_earlier_spool(const fs::path& folder) {
  const fs::path path = folder / "head.json";
  const std::optional<std::string> line = read_system_file(path);
  EarlierSpool spool;
  if (!line) return spool;
  std::int64_t version = SpoolHead().version;
  try {
    with_context(path.string(), [&] {
      const Record record = Record::parse(*line);
      record.read("version", version);
      if (version == SpoolHead().version) spool.head = record.as<SpoolHead>();
    });
    if (spool.head) {
      Spool::read_whole(folder / spool.head->name, [&](const Record& record, const std::string& /*author*/) {
        if (record.kind() == JobEvent::kKind) spool.events.push_back(record.as<JobEvent>());
      });
    }
  } catch (const InvalidInput& error) {
    spool.damage = error.what();
  }
  if (version != SpoolHead().version) {
    throw InvalidInput(
        fmt::format("{}: it has version {} of its format, and this fullwarp reads version {}. Use a newer "
                    "one, or --restart",
                    path.string(), version, SpoolHead().version));
  }
  return spool;
}

/// By the jobs that it had then, since the file may have been edited.
std::size_t count_unfinished(const std::vector<Job>& jobs, const std::vector<JobEvent>& events) {
  JobQueue queue;
  queue.add(jobs);
  SpoolState state(queue);
  for (const JobEvent& event : events) state.apply(event, "");
  return static_cast<std::size_t>(std::ranges::count_if(
      queue.entries(), [&](const QueueEntry& entry) { return is_unfinished(queue.final_record(entry.id)); }));
}

}  // namespace

std::optional<std::string> live_allocations(const fs::path& folder) {
  if (!find_program("squeue")) return std::nullopt;
  // The spool's folder has that name, also where the head is damaged.
  std::error_code unreadable;
  for (const fs::directory_entry& spool : fs::directory_iterator(folder, unreadable)) {
    if (!spool.is_directory(unreadable)) continue;
    std::string name = spool.path().filename();
    if (std::ranges::any_of(slurm::Slurm::queue_of(name),
                            [](const auto& job) { return !job.second.is_ending(); }))
      return name;
  }
  return std::nullopt;
}

std::optional<SpoolHead> head_to_resume(const fs::path& folder) {
  const EarlierSpool spool = read_earlier_spool(folder);
  if (!spool.damage) return spool.head;
  throw InvalidInput(fmt::format(
      "the record of the batch's last run is damaged ({}), so it cannot tell which jobs have run. "
      "Run every job again with --restart",
      *spool.damage));
}

void require_replaceable_spool(const fs::path& folder, const std::string& source, bool restart,
                               const Progress& on_note) {
  if (const std::optional<std::string> name = live_allocations(folder)) {
    throw InvalidInput(
        fmt::format("an earlier run of this batch still has allocations. Pick it up with --slurm --resume, "
                    "or end them with `scancel --name {}`",
                    *name));
  }
  if (restart) return;
  const EarlierSpool spool = read_earlier_spool(folder);
  if (spool.damage) {
    const std::string aside = folder.string() + ".damaged";
    std::error_code error;
    fs::remove_all(aside, error);
    fs::rename(folder, aside, error);
    if (error)
      throw Error(fmt::format("cannot rename {}: {}. Delete it", quote(folder.native()), error.message()));
    on_note(fmt::format(
        "the record of this batch's last run is damaged ({}). It is kept as {}, and every job runs",
        *spool.damage, quote(aside)));
    return;
  }
  if (!spool.head || spool.events.empty()) return;
  constexpr std::string_view kRemedy =
      "Go on from there with --slurm --resume, or run every job again with --restart";
  const fs::path copy = spool.head->jobs_copy(folder);
  std::vector<Job> jobs;
  if (attempt([&] { jobs = parse_batch({source, read_file(copy, kGiB)}).jobs; }))
    throw InvalidInput(fmt::format("the last run of this batch, on Slurm, may be unfinished. {}", kRemedy));
  if (const std::size_t unfinished = count_unfinished(jobs, spool.events); unfinished > 0) {
    throw InvalidInput(
        fmt::format("the last run of this batch, on Slurm, stopped with {} of {} jobs finished. {}",
                    jobs.size() - unfinished, jobs.size(), kRemedy));
  }
}

}  // namespace fullwarp::jobs
