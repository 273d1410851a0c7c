#include <rapidcheck.h>

#include <algorithm>
#include <random>

#include "load/run/histogram.hpp"
#include "load/schedule/schedule.hpp"
#include "load/slurm/start_barrier.hpp"
#include "support/expect.hpp"

namespace fullwarp::load {
namespace {

TEST(ClockSample, AClockThatIsAheadIsFoundToWithinHalfTheRoundTrip) {
  EXPECT_TRUE(rc::check([](std::int32_t lead, std::uint16_t there, std::uint16_t back) {
    const ClockSample sample{1000, 1000 + there + back, std::int64_t{1000} + there + lead};
    RC_ASSERT(std::abs(sample.lead_ns() - lead) <= sample.round_trip_ns() / 2 + 1);
  }));
}

TEST(Shard, TheClientsTogetherSendTheWholeSchedule) {
  const auto times_in = [](const Schedule& schedule) {
    std::vector<std::optional<Nanos>> times;
    for (Arrivals arrivals(schedule); arrivals.next(); arrivals.pop()) times.push_back(arrivals.next());
    return times;
  };
  EXPECT_TRUE(rc::check([&](std::uint8_t seed) {
    Schedule schedule{.segments = {{2, 10, 90}}, .arrival = Arrival::bursty, .burst = 3, .seed = seed};
    const auto whole = times_in(schedule);
    std::vector<std::optional<Nanos>> joined;
    for (schedule.shard = {0, 1 + seed % 7}; schedule.shard.index < schedule.shard.count;
         ++schedule.shard.index) {
      const auto own = times_in(schedule);
      RC_ASSERT(own.size() == schedule.shard.of(whole.size()));
      joined.insert(joined.end(), own.begin(), own.end());
    }
    std::ranges::sort(joined);
    RC_ASSERT(joined == whole);
  }));
}

TEST(Histogram, MergingLosesNothing) {
  EXPECT_TRUE(rc::check([](const std::vector<std::vector<std::uint32_t>>& parts) {
    Histogram whole;
    Histogram merged;
    for (const std::vector<std::uint32_t>& times : parts) {
      Histogram part;
      for (const std::uint32_t time : times) {
        part.add(Nanos(time));
        whole.add(Nanos(time));
      }
      merged.merge(part.text());
    }
    RC_ASSERT(merged.text() == whole.text());
    RC_ASSERT(merged.count() == whole.count());
  }));
}

}  // namespace
}  // namespace fullwarp::load
