#include <rapidcheck.h>

#include <algorithm>
#include <random>

#include "base/temporary_folder.hpp"
#include "jobs/slurm/spool.hpp"
#include "jobs/slurm/standing.hpp"
#include "jobs/slurm/worker.hpp"
#include "support/expect.hpp"

namespace fullwarp::jobs {
namespace {

using testing::ElementsAre;

TEST(Standing, TheOrderInWhichLogsAreReadDoesNotMatter) {
  std::vector jobs{shell_job("first"), shell_job("second"), shell_job("third")};
  jobs[1].dependencies = {0};
  jobs[2].dependencies = {1};
  const std::string key = Standing(jobs)[0].key;
  std::vector<Turn> events{{key, 0, Turn::kTaken},
                           {key, 0, Turn::kEnded, records::Job{.status = "failed"}},
                           {key, 1, Turn::kOpen},
                           {key, 1, Turn::kTaken},
                           {key, 1, Turn::kEnded, records::Job{.status = "ok"}}};
  EXPECT_TRUE(rc::check([&](std::uint32_t seed) {
    std::shuffle(events.begin(), events.end(), std::mt19937(seed));
    Standing standing(jobs);
    for (const Turn& event : events) standing.apply(event, "7");
    RC_ASSERT(standing.ready(9) == std::vector<std::size_t>{1});
    RC_ASSERT(standing.unfinished() == 2U);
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

TEST(WorkOrder, WantsNoGpuOnlyIfEveryDeviceIsTheHost) {
  const auto wants_gpus = [](const std::vector<std::string>& devices) {
    return WorkOrder{.settings = {.devices = devices}}.wants_gpus();
  };
  EXPECT_TRUE(wants_gpus({}));
  EXPECT_TRUE(wants_gpus({"cpu", "0"}));
  EXPECT_FALSE(wants_gpus({"cpu"}));
  EXPECT_FALSE(wants_gpus({"CPU"}));
}

}  // namespace
}  // namespace fullwarp::jobs
