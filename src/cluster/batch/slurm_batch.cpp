#include "cluster/batch/slurm_batch.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cluster/batch/submitter.hpp"
#include "core/error_context.hpp"
#include "core/interrupt.hpp"
#include "core/text.hpp"
#include "fullwarp/core/error.hpp"
#include "share/store/journal.hpp"
#include "share/store/keys.hpp"

namespace fullwarp::cluster {
namespace {

namespace fs = std::filesystem;

bool has_allocations(const std::string& name) {
  return std::ranges::any_of(Slurm::queue_of(name), [](const auto& job) { return !job.second.is_ending(); });
}

void forget_local_run(const fs::path& folder, bool resume) {
  std::error_code unreadable;
  if (!fs::exists(folder / "journal.sqlite", unreadable) && !fs::exists(folder / "journal.last", unreadable))
    return;
  share::Journal journal(folder);
  if (resume && !journal.entries().empty())
    throw InvalidInput("the earlier run of this batch was not on Slurm. Leave out --slurm to pick it up");
  share::require_nothing_running(journal);
  journal.clear();
}

/// It may be on the nodes alone, so this is no refusal.
void mention_missing_directory(const share::Batch& batch, share::Reporter& reporter) {
  const auto missing = std::ranges::find_if(batch.jobs, [](const share::Job& job) {
    std::error_code unreadable;
    return job.dependencies.empty() && !fs::is_directory(job.directory, unreadable);
  });
  if (missing != batch.jobs.end())
    reporter.mention(
        fmt::format("{}: {} is not a folder on this host. The batch will be refused if a node lacks it too",
                    missing->where, quote(missing->directory)));
}

}  // namespace

SlurmBatch::SlurmBatch(BatchRequest request, SbatchOptions options)
    : request_(std::move(request)), options_(std::move(options)), folder_(request_.journal / "slurm") {
  Slurm::require_commands();
  forget_local_run(request_.journal, request_.resume);
  lock_ = share::Journal::take_over(request_.journal);
  earlier_ = read_head(folder_);
  if (!earlier_ || !has_allocations(earlier_->name)) return;
  const std::string cancel = "end them with `scancel --name " + earlier_->name + "`";
  if (!request_.resume)
    throw InvalidInput("an earlier run of this batch still has allocations. Pick it up with --resume, or " +
                       cancel);
  if (earlier_->jobs_digest != share::digest(request_.file.text))
    throw InvalidInput(
        "the earlier run still has allocations, but its jobs have been edited since. Undo that, or " +
        cancel);
}

void SlurmBatch::make_way(const fs::path& journal, bool resume, bool is_dry) {
  const std::optional<Head> head = read_head(journal / "slurm");
  if (!head) return;
  if (resume) throw InvalidInput("the earlier run of this batch was on Slurm. Add --slurm to pick it up");
  if (is_dry) return;
  const Descriptor lock = share::Journal::take_over(journal);
  if (find_program("squeue") && has_allocations(head->name))
    throw InvalidInput(
        fmt::format("an earlier run of this batch still has allocations. Pick it up with --slurm --resume, "
                    "or end them with `scancel --name {}`",
                    head->name));
  std::error_code ignored;
  fs::remove_all(journal / "slurm", ignored);
}

std::optional<SlurmBatch::Head> SlurmBatch::read_head(const fs::path& folder) {
  const fs::path path = folder / "head.json";
  const std::optional<std::string> line = read_system_file(path);
  if (!line) return std::nullopt;
  return with_context(path.string(), [&] {
    const Record record = Record::parse(*line);
    std::int64_t version = 0;
    record.read("version", version);
    if (version != Head().version)
      throw InvalidInput(fmt::format("it has version {} of its format, and this fullwarp reads version {}",
                                     version, Head().version));
    return record.as<Head>();
  });
}

bool SlurmBatch::run(Recorder& recorder, const share::Listeners& listeners) {
  share::Reporter reporter(recorder, listeners);
  Head head{.name = Slurm::new_name(),
            .logs = fs::absolute(request_.logs),
            .jobs_digest = share::digest(request_.file.text)};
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
  const WorkOrder order{.spool = folder_ / head.name,
                        .jobs_copy = folder_ / head.name / ("jobs-" + head.jobs_digest),
                        .logs = head.logs,
                        .source = request_.file.source,
                        .settings = request_.settings};
  make_folder(order.spool);
  make_folder(order.logs);
  write_file(order.jobs_copy, request_.file.text);
  write_file(folder_ / "head.json", Record::of(head).line() + '\n');

  mention_missing_directory(request_.batch, reporter);
  const Slurm slurm(head.name, options_);
  Submitter submitter(request_.batch, slurm, order, request_.fullwarp, reporter);
  submitter.catch_up(request_.retry_failed);
  const records::Batch summary = submitter.run(request_.most_allocations);
  recorder.add(summary);
  stop_if_interrupted();
  return summary.ok == std::ssize(request_.batch.jobs);
}

}  // namespace fullwarp::cluster
