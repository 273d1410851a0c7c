#include "cluster/batch/slurm_batch.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cluster/batch/submitter.hpp"
#include "core/error_context.hpp"
#include "core/interrupt.hpp"
#include "fullwarp/core/error.hpp"
#include "share/store/journal.hpp"
#include "share/store/keys.hpp"

namespace fullwarp::cluster {

namespace fs = std::filesystem;

SlurmBatch::SlurmBatch(BatchRequest request, const SbatchOptions& options)
    : request_(std::move(request)), options_(options), folder_(request_.journal / "slurm") {
  static_cast<void>(Slurm("", options));
  lock_ = share::Journal::take_over(request_.journal);
  earlier_ = read_head();
  if (!earlier_) return;
  const auto queue = Slurm(earlier_->name, options).queue();
  if (std::ranges::all_of(queue, [](const auto& job) { return job.second.state == "COMPLETING"; })) return;
  const std::string cancel = "end them with `scancel --name " + earlier_->name + "`";
  if (!request_.resume)
    throw InvalidInput("an earlier run of this batch still has allocations. Pick it up with --resume, or " +
                       cancel);
  if (earlier_->jobs_digest != share::digest(request_.file.text))
    throw InvalidInput(
        "the earlier run still has allocations, but its jobs have been edited since. Undo that, or " +
        cancel);
}

std::optional<SlurmBatch::Head> SlurmBatch::read_head() const {
  const fs::path path = folder_ / "head.json";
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
    if (!request_.logs_were_chosen) head.logs = earlier_->logs;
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

  const Slurm slurm(head.name, options_);
  Submitter submitter(request_.batch, slurm, order, request_.fullwarp, reporter);
  submitter.catch_up(request_.retry_failed);
  const records::Batch summary = submitter.run(request_.most_allocations);
  recorder.add(summary);
  stop_if_interrupted();
  return summary.ok == std::ssize(request_.batch.jobs);
}

}  // namespace fullwarp::cluster
