#include "jobs/slurm/claims.hpp"

#include <algorithm>

#include "base/interrupt.hpp"
#include "device/cpu/host.hpp"

namespace fullwarp::jobs {
namespace {

constexpr double kBeatEverySeconds = 1;
// Slurm signals a job's processes and ours one after another, so a job can fail before we know why.
constexpr double kDoubtSeconds = 1;
// For so long an allocation leaves a share of the jobs to those that were asked for with it, arrived or not.
constexpr double kHeadStartSeconds = 2;
// GPUs are not held idle for longer, waiting for other allocations' jobs.
constexpr double kMostIdleSeconds = 60;

}  // namespace

Claims::Claims(Spool& spool, const std::vector<Job>& jobs, std::vector<double> urgency, int company,
               const Recorder& recorder)
    : spool_(&spool),
      standing_(jobs, std::move(urgency)),
      company_(static_cast<std::size_t>(company)),
      recorder_(&recorder),
      arrived_{spool.author()},
      start_s_(monotonic_seconds()),
      busy_at_s_(start_s_) {}

void Claims::tell(const Turn& event) {
  if (const std::optional<std::size_t> job = standing_.apply(event, spool_->author());
      job && event.state != Turn::kTaken)
    own_.erase(*job);
  spool_->append(event);
}

void Claims::take_in(const Record& record, const std::string& author) {
  const std::string kind = record.kind();
  if (kind == Turn::kKind) standing_.apply(record.as<Turn>(), author);
  if (kind != Presence::kKind) return;
  const auto presence = record.as<Presence>();
  (presence.state == Presence::kArrived ? arrived_ : gone_).insert(presence.allocation);
}

void Claims::pass_on_records() {
  for (const std::vector<Record>& all = recorder_->run().records; passed_on_ < all.size(); ++passed_on_) {
    const std::string kind = all[passed_on_].kind();
    if (kind != records::Job::kKind && kind != records::Batch::kKind) spool_->append(all[passed_on_]);
  }
}

void Claims::refresh() {
  const double now_s = monotonic_seconds();
  if (now_s - beat_at_s_ >= kBeatEverySeconds) {
    spool_->beat();
    beat_at_s_ = now_s;
  }
  spool_->read([&](const Record& record, const std::string& author) { take_in(record, author); });
  if (!own_.empty()) busy_at_s_ = now_s;
  while (!doubts_.empty() && now_s - doubts_.front().since_s > kDoubtSeconds && interrupting_signal() == 0) {
    tell(doubts_.front().end);
    doubts_.erase(doubts_.begin());
  }
  pass_on_records();
  spool_->flush();
}

/// No more than a fair share of what can run now, so that the first to arrive does not crowd its own GPU.
std::vector<std::size_t> Claims::offer(std::size_t most) const {
  if (gone_.contains(spool_->author())) return {};
  auto sharers = static_cast<std::size_t>(
      std::ranges::count_if(arrived_, [&](const std::string& id) { return !gone_.contains(id); }));
  if (monotonic_seconds() - start_s_ < kHeadStartSeconds) sharers = std::max(sharers, company_);
  const std::size_t running = own_.size() - std::min(own_.size(), doubts_.size());
  std::vector<std::size_t> jobs = standing_.ready(sharers * (most + running));
  const std::size_t share = (jobs.size() + standing_.taken().size() + sharers - 1) / sharers;
  jobs.resize(std::min({jobs.size(), most, share - std::min(share, running)}));
  return jobs;
}

bool Claims::claim(std::size_t job) {
  const Turn taken{standing_[job].key, standing_[job].turn, Turn::kTaken};
  if (!spool_->claim(taken.key, taken.turn)) {
    standing_.apply(taken, "");
    return false;
  }
  own_.insert(job);
  tell(taken);
  return true;
}

void Claims::close(std::size_t job, records::Job record, double origin_s) {
  // It is another's to run, once we have handed in.
  if (record.status == records::job_status::kCancelled && interrupting_signal() != 0) return;
  const double origin_unix_s = unix_seconds() - (monotonic_seconds() - origin_s);
  for (records::Number* time : {&record.placement.start_s, &record.placement.end_s}) {
    if (*time) *time = time->value_or(0) + origin_unix_s;
  }
  record.placement.node = cpu::host_name();
  const bool is_sure =
      record.status == records::job_status::kOk || record.status == records::job_status::kTimeout;
  const Turn end{standing_[job].key, standing_[job].turn, Turn::kEnded, std::move(record)};
  if (is_sure) {
    tell(end);
    spool_->flush();
  } else {
    doubts_.push_back({end, monotonic_seconds()});
  }
}

bool Claims::is_spent() const {
  return own_.empty() && (standing_.waiting() == 0 || gone_.contains(spool_->author()) ||
                          monotonic_seconds() - busy_at_s_ > kMostIdleSeconds);
}

void Claims::hand_in() {
  for (const std::size_t job : std::set(own_))
    tell({standing_[job].key, standing_[job].turn + 1, Turn::kOpen});
  pass_on_records();
}

}  // namespace fullwarp::jobs
