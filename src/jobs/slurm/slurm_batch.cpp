#include "jobs/slurm/slurm_batch.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"
#include "jobs/local/earlier_run.hpp"
#include "jobs/queue/journal.hpp"
#include "jobs/slurm/submitter.hpp"
#include "jobs/store/folders.hpp"

namespace fullwarp::jobs {
namespace {

namespace fs = std::filesystem;

void forget_local_run(const BatchRequest& request, const Progress& on_note) {
  const fs::path& folder = request.journal;
  std::error_code unreadable;
  if (!fs::exists(folder / "journal.sqlite", unreadable) && !fs::exists(folder / "journal.last", unreadable))
    return;
  if (!request.resume) {
    open_to_start_anew(folder, request.restart, on_note)->clear();
  } else if (!open_to_resume(folder)->histories().empty()) {
    throw InvalidInput("the earlier run of this batch was not on Slurm. Leave out --slurm to pick it up");
  }
}

/// It may be on the nodes alone, so this is no refusal.
void mention_missing_directory(const Batch& batch, Reporter& reporter) {
  const auto missing = std::ranges::find_if(batch.jobs, [](const Job& job) {
    std::error_code unreadable;
    return job.dependencies.empty() && !fs::is_directory(job.directory, unreadable);
  });
  if (missing != batch.jobs.end())
    reporter.mention(
        fmt::format("{}: {} is not a folder on this host. The batch will be refused if a node lacks it too",
                    missing->where, quote(missing->directory)));
}

}  // namespace

SlurmBatch::SlurmBatch(BatchRequest request, slurm::SbatchOptions options, const Progress& on_note)
    : request_(std::move(request)), options_(std::move(options)), folder_(request_.journal / "slurm") {
  slurm::Slurm::require_commands();
  forget_local_run(request_, on_note);
  lock_ = Journal::lock_folder(request_.journal);
  if (!request_.resume) {
    require_replaceable_spool(folder_, request_.file.source, request_.restart, on_note);
    return;
  }
  earlier_ = head_to_resume(folder_);
  has_live_allocations_ = live_allocations(folder_).has_value();
  if (earlier_ && has_live_allocations_ && earlier_->jobs_digest != digest(request_.file.text)) {
    throw InvalidInput(fmt::format(
        "the earlier run still has allocations, but its jobs have been edited since. Undo that, or "
        "end them with `scancel --name {}`",
        earlier_->name));
  }
}

void SlurmBatch::clear_for_local_run(const fs::path& journal, const std::string& source,
                                     const RunOptions& options, const Progress& on_note) {
  const fs::path folder = journal / "slurm";
  std::error_code ignored;
  if (!fs::exists(folder / "head.json", ignored)) return;
  if (options.resume)
    throw InvalidInput("the earlier run of this batch was on Slurm. Add --slurm to pick it up");
  if (options.is_dry) return;
  const Descriptor lock = Journal::lock_folder(journal);
  require_replaceable_spool(folder, source, options.restart, on_note);
  fs::remove_all(folder, ignored);
}

bool SlurmBatch::run(Recorder& recorder, const Listeners& listeners) {
  Reporter reporter(recorder, listeners);
  SpoolHead head{.name = slurm::Slurm::new_name(),
                 .logs = fs::absolute(request_.logs),
                 .jobs_digest = digest(request_.file.text)};
  if (request_.resume && earlier_) {
    head.name = earlier_->name;
    if (keeps_earlier_logs()) head.logs = earlier_->logs;
  } else {
    if (request_.resume)
      reporter.warn("resume",
                    "no earlier run of this batch on Slurm from this folder is on record, so it starts anew");
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }
  const WorkerOptions worker{.spool = folder_ / head.name,
                             .jobs_copy = head.jobs_copy(folder_),
                             .logs = head.logs,
                             .source = request_.file.source,
                             .settings = request_.settings};
  make_folder(worker.spool);
  make_folder(worker.logs);
  write_file(worker.jobs_copy, request_.file.text);
  write_file(folder_ / "head.json", Record::of(head).line() + '\n');

  mention_missing_directory(request_.batch, reporter);
  const slurm::Slurm slurm(head.name, options_);
  Submitter submitter(request_.batch, slurm, worker, request_.fullwarp, reporter);
  submitter.load_spool(request_.retry_failed, has_live_allocations_);
  const records::Batch summary = submitter.run(request_.most_allocations);
  recorder.add(summary);
  stop_if_interrupted();
  return summary.ok == std::ssize(request_.batch.jobs);
}

}  // namespace fullwarp::jobs
