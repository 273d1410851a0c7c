#include <rapidcheck.h>

#include <algorithm>
#include <random>

#include "base/temporary_folder.hpp"
#include "jobs/slurm/spool.hpp"
#include "jobs/slurm/spool_job_source.hpp"
#include "jobs/slurm/spool_state.hpp"
#include "jobs/slurm/worker.hpp"
#include "support/expect.hpp"

namespace fullwarp::jobs {
namespace {

using testing::ElementsAre;

TEST(SpoolState, TheOrderInWhichLogsAreReadDoesNotMatter) {
  std::vector jobs{shell_job("first"), shell_job("second"), shell_job("third")};
  jobs[1].dependencies = {0};
  jobs[2].dependencies = {1};
  JobQueue unstarted;
  const std::vector<JobId> ids = unstarted.add(jobs);
  const std::string key = unstarted[ids[0]].key;
  std::vector<JobEvent> events{{key, 0, JobEvent::kStarted},
                               {key, 0, JobEvent::kEnded, records::Job{.status = "failed"}},
                               {key, 1, JobEvent::kQueued},
                               {key, 1, JobEvent::kStarted},
                               {key, 1, JobEvent::kEnded, records::Job{.status = "ok"}}};
  EXPECT_TRUE(rc::check([&](std::uint32_t seed) {
    std::shuffle(events.begin(), events.end(), std::mt19937(seed));
    JobQueue queue = unstarted;
    SpoolState state(queue);
    for (const JobEvent& event : events) state.apply(event, "7");
    RC_ASSERT(queue.ready(9) == std::vector{ids[1]});
    RC_ASSERT(queue.unfinished() == 2U);
  }));
}

TEST(Spool, OneClaimWinsAndHalfALineWaits) {
  const TemporaryFolder folder;
  Spool first(folder.path(), "1");
  const Spool second(folder.path(), "2");
  EXPECT_TRUE(second.claim("job", 0));
  EXPECT_FALSE(first.claim("job", 0));
  EXPECT_TRUE(first.claim("job", 1));

  std::vector<std::string> kinds;
  const auto read = [&] {
    first.read([&](const Record& record, const std::string&) { kinds.push_back(record.kind()); });
  };
  File log = File::create(folder.path() / "events/3.jsonl");
  log.write("{\"kind\":\"a\"}\n{\"kind\":");
  read();
  log.write("\"b\"}\n");
  read();
  EXPECT_THAT(kinds, ElementsAre("a", "b"));
}

TEST(SpoolJobSource, DoesNotOfferItsOwnRunningJobThatTheSubmitterHasRequeued) {
  const TemporaryFolder folder;
  Spool spool(folder.path(), "1");
  Spool submitter(folder.path(), "submitter");
  JobQueue queue;
  const JobId job = queue.add({shell_job("train")}).front();
  const Recorder recorder;
  SpoolJobSource source(spool, queue, 1, recorder);
  ASSERT_THAT(source.offer(9), ElementsAre(job));
  ASSERT_TRUE(source.claim(job));

  submitter.append(JobEvent{queue[job].key, 1, JobEvent::kQueued});
  submitter.flush();
  source.refresh();
  EXPECT_THAT(source.offer(9), testing::IsEmpty());
  source.end(job, {.status = "ok"}, 0);
  EXPECT_TRUE(queue[job].has_succeeded());
  EXPECT_TRUE(source.is_done());
}

TEST(WorkerOptions, WantsNoGpuOnlyIfEveryDeviceIsTheHost) {
  const auto wants_gpus = [](const std::vector<std::string>& devices) {
    return WorkerOptions{.settings = {.devices = devices}}.wants_gpus();
  };
  EXPECT_TRUE(wants_gpus({}));
  EXPECT_TRUE(wants_gpus({"cpu", "0"}));
  EXPECT_FALSE(wants_gpus({"cpu"}));
  EXPECT_FALSE(wants_gpus({"CPU"}));
}

}  // namespace
}  // namespace fullwarp::jobs
