#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/run.hpp"
#include "jobs/local/job_source.hpp"
#include "jobs/slurm/spool.hpp"
#include "jobs/slurm/standing.hpp"

namespace fullwarp::jobs {

/// One allocation's dealings with the spool. It needs no submitter.
class Claims final : public JobSource {
 public:
  /// What `recorder` gets is passed on, but for the jobs' records.
  Claims(Spool& spool, const std::vector<Job>& jobs, std::vector<double> urgency, int company,
         const Recorder& recorder);

  void refresh() override;
  [[nodiscard]] std::vector<std::size_t> offer(std::size_t most) const override;
  [[nodiscard]] bool claim(std::size_t job) override;
  void close(std::size_t job, records::Job record, double origin_s) override;
  [[nodiscard]] bool is_spent() const override;

  /// After the runner has ended: gives up the jobs that it did not finish.
  void hand_in();

 private:
  struct Doubt {
    Turn end;
    double since_s;
  };

  void tell(const Turn& event);
  void take_in(const Record& record, const std::string& author);
  void pass_on_records();

  Spool* spool_;
  Standing standing_;
  std::size_t company_;
  const Recorder* recorder_;
  std::size_t passed_on_ = 0;
  std::set<std::size_t> own_;
  /// Failures that may yet turn out to be Slurm's ending of the allocation.
  std::vector<Doubt> doubts_;
  std::set<std::string> arrived_, gone_;
  double start_s_, busy_at_s_, beat_at_s_ = 0;
};

}  // namespace fullwarp::jobs
