#include <rapidcheck.h>

#include <algorithm>
#include <random>

#include "cluster/batch/spool.hpp"
#include "cluster/batch/standing.hpp"
#include "cluster/batch/worker.hpp"
#include "cluster/fleet/outliers.hpp"
#include "cluster/load/meeting.hpp"
#include "cluster/sbatch_options.hpp"
#include "core/temporary_folder.hpp"
#include "load/run/histogram.hpp"
#include "load/schedule/schedule.hpp"
#include "support/expect.hpp"

namespace fullwarp::cluster {
namespace {

using testing::ElementsAre;

NodeFacts node_with(const std::string& name, double value, const char* unit = "GB/s",
                    const char* model = "A100") {
  return {name,
          "580",
          {{.device = "cuda:0", .name = model}},
          {{.name = "probe", .devices = {"cuda:0"}, .value = value, .unit = unit}}};
}

std::vector<std::string> outliers_among(const std::vector<NodeFacts>& nodes) {
  std::vector<std::string> found;
  for (const Outlier& outlier : find_outliers(nodes)) found.push_back(outlier.node + " " + outlier.aspect);
  return found;
}

TEST(Outliers, OnlyWhatIsWorseThanItsLike) {
  EXPECT_THAT(outliers_among({node_with("a", 100), node_with("b", 91), node_with("c", 89),
                              node_with("d", 150), node_with("e", 100), node_with("f", 20, "GB/s", "T4")}),
              ElementsAre("c probe"));
  EXPECT_THAT(outliers_among({node_with("a", 100), node_with("b", 80)}), ElementsAre("b probe"));
  EXPECT_THAT(outliers_among({node_with("a", 4, "µs"), node_with("b", 6, "µs")}), ElementsAre("b probe"));
}

TEST(Outliers, TheRarerDriverOrBothOfTwo) {
  std::vector nodes{node_with("a", 1), node_with("b", 1)};
  nodes[1].driver = "570";
  EXPECT_THAT(outliers_among(nodes), ElementsAre("a driver", "b driver"));
  nodes.push_back(node_with("c", 1));
  EXPECT_THAT(outliers_among(nodes), ElementsAre("b driver"));
}

TEST(Standing, TheOrderInWhichLogsAreReadDoesNotMatter) {
  std::vector jobs{share::shell_job("first"), share::shell_job("second"), share::shell_job("third")};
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

TEST(SbatchOptions, EverySpellingIsRead) {
  for (const std::vector<std::string>& words : std::vector<std::vector<std::string>>{
           {"-p", "gpu"}, {"-pgpu"}, {"--partition=gpu"}, {"-p", "cpu", "--partition", "gpu"}})
    EXPECT_EQ(SbatchOptions(words).value_of({"--partition", "-p"}), "gpu");
  EXPECT_EQ(SbatchOptions({"--gres-flags=enforce-binding"}).value_of({"--gres"}), std::nullopt);
}

TEST(Echo, AClockThatIsAheadIsFoundToWithinHalfTheRoundTrip) {
  EXPECT_TRUE(rc::check([](std::int32_t lead, std::uint16_t there, std::uint16_t back) {
    const Echo echo{1000, 1000 + there + back, std::int64_t{1000} + there + lead};
    RC_ASSERT(std::abs(echo.lead_ns() - lead) <= echo.round_trip_ns() / 2 + 1);
  }));
}

TEST(Share, TheClientsTogetherSendTheWholeSchedule) {
  const auto times_in = [](const load::Schedule& schedule) {
    std::vector<std::optional<load::Nanos>> times;
    for (load::Arrivals arrivals(schedule); arrivals.next(); arrivals.pop()) times.push_back(arrivals.next());
    return times;
  };
  EXPECT_TRUE(rc::check([&](std::uint8_t seed) {
    load::Schedule schedule{
        .stretches = {{2, 10, 90}}, .arrival = load::Arrival::bursty, .burst = 3, .seed = seed};
    const auto whole = times_in(schedule);
    std::vector<std::optional<load::Nanos>> joined;
    for (schedule.share = {0, 1 + seed % 7}; schedule.share.index < schedule.share.count;
         ++schedule.share.index) {
      const auto own = times_in(schedule);
      RC_ASSERT(own.size() == schedule.share.of(whole.size()));
      joined.insert(joined.end(), own.begin(), own.end());
    }
    std::ranges::sort(joined);
    RC_ASSERT(joined == whole);
  }));
}

TEST(Histogram, MergingLosesNothing) {
  EXPECT_TRUE(rc::check([](const std::vector<std::vector<std::uint32_t>>& parts) {
    load::Histogram whole;
    load::Histogram merged;
    for (const std::vector<std::uint32_t>& times : parts) {
      load::Histogram part;
      for (const std::uint32_t time : times) {
        part.add(load::Nanos(time));
        whole.add(load::Nanos(time));
      }
      merged.merge(part.text());
    }
    RC_ASSERT(merged.text() == whole.text());
    RC_ASSERT(merged.count() == whole.count());
  }));
}

}  // namespace
}  // namespace fullwarp::cluster
