#include "load/run/request_stats.hpp"

#include <rapidcheck.h>

#include <algorithm>
#include <cerrno>
#include <functional>

#include "base/record.hpp"
#include "load/run/record_queue.hpp"
#include "load/run/search.hpp"
#include "support/expect.hpp"

namespace fullwarp::load {
namespace {

using namespace std::chrono_literals;

/// 500 requests at 50 a second. `play` gives each its delays: the queue, the client's own, and the server's.
RequestStats played(const std::function<std::array<Nanos, 3>(int)>& play,
                    std::span<const Objective> objectives = {}) {
  RequestStats stats({}, 10s, objectives);
  for (int i = 0; i < 500; ++i) {
    const auto [queue, lateness, service] = play(i);
    const Instant scheduled(i * 20ms);
    const RequestTimes timeline{scheduled, scheduled + queue, scheduled + queue + lateness};
    stats.count_scheduled();
    stats.count_sent(timeline, timeline.started);
    stats.count_ok(timeline, timeline.started, timeline.started + service, nullptr);
  }
  return stats;
}

std::string limit_of(const RunSignals& signals) {
  const Bottleneck limit = diagnose(signals).value_or(Bottleneck{"none"});
  return limit.name + (limit.is_clients ? "!" : "");
}

TEST(Histogram, AQuantileIsTheNearestRankWithinATwentiethOfAPercent) {
  EXPECT_TRUE(rc::check([] {
    auto values = *rc::gen::nonEmpty(
        rc::gen::container<std::vector<std::int64_t>>(rc::gen::map(rc::gen::inRange(0, 450), [](int power) {
          return static_cast<std::int64_t>(std::pow(2, power / 10.0));
        })));
    Histogram histogram;
    histogram.add(5s);
    histogram.clear();
    for (const std::int64_t value : values) histogram.add(Nanos(value));
    std::ranges::sort(values);
    const std::size_t percent = *rc::gen::inRange<std::size_t>(1, 101);
    const double exact = to_ms(Nanos(values[(percent * values.size() + 99) / 100 - 1]));
    RC_ASSERT(std::abs(histogram.quantile(static_cast<double>(percent) / 100).value_or(-1) - exact) <=
              exact * 0.0005);
  }));
}

TEST(Histogram, ATailWithFewValuesHasNoInterval) {
  Histogram histogram;
  EXPECT_FALSE(histogram.describe());
  for (int i = 1; i <= 100; ++i) histogram.add(Nanos(i));
  const auto described = histogram.describe().value_or(records::Distribution{});
  EXPECT_EQ(described.p50_low, to_ms(40ns));
  EXPECT_EQ(described.p50_high, to_ms(61ns));
  EXPECT_EQ(described.p99_high, std::nullopt);
}

TEST(RequestStats, LatencyCountsFromTheScheduleAndServiceFromTheSend) {
  const records::Summary summary =
      played([](int) { return std::array<Nanos, 3>{7ms, 1ms, 100ms}; }).summarise(10s);
  const auto most = [](const auto& times) { return times.value_or(records::Distribution{}).max; };
  EXPECT_EQ(most(summary.latency_ms), 108);
  EXPECT_EQ(most(summary.service_ms), 100);
  EXPECT_EQ(most(summary.queue_ms), 7);
  EXPECT_EQ(most(summary.send_lag_ms), 1);
  EXPECT_EQ(summary.achieved_rate, 50);
}

TEST(RequestStats, GoodputCountsEachRequestAgainstTheBound) {
  const std::vector objectives{Objective::parse("p90<100ms"), Objective::parse("service_max<=1s")};
  const records::Summary summary =
      played([](int i) { return std::array<Nanos, 3>{0ms, 0ms, i % 20 == 0 ? 1000ms : 10ms}; }, objectives)
          .summarise(10s);
  EXPECT_EQ(summary.goodput, 47.5);
  EXPECT_EQ(summary.passed, true);
}

TEST(RequestStats, AFailureFailsTheRunUnlessAnObjectiveAllowsIt) {
  const auto passes = [](const char* text) {
    const std::vector objectives{Objective::parse(text)};
    RequestStats stats = played([](int) { return std::array<Nanos, 3>{}; }, objectives);
    stats.count_failed({}, std::nullopt, {}, {RequestError::kRefused});
    return stats.summarise(10s).passed;
  };
  EXPECT_EQ(passes("p99<1s"), false);
  EXPECT_EQ(passes("errors<1%"), true);
  EXPECT_EQ(passes("errors<0.1%"), false);
}

/// Requests that take 10 ms, and whose tokens are 5 ms apart unless that is `unknown`.
struct Outcomes {
  int ok = 0, failed = 0, unfinished = 0, unknown = 0;
};

records::ObjectiveResult judged(const char* text, Outcomes outcomes) {
  const std::vector objectives{Objective::parse(text)};
  RequestStats stats({}, 1s, objectives);
  const Tokens known{.output = 2, .first = Instant(5ms), .pace = {5ms}};
  const Tokens unknown{.pace = {.unknown = UnknownPace::not_streamed}};
  for (int i = 0; i < outcomes.ok + outcomes.unknown; ++i)
    stats.count_ok({}, {}, Instant(10ms), i < outcomes.ok ? &known : &unknown);
  for (int i = 0; i < outcomes.failed; ++i) stats.count_failed({}, Instant(), {}, {RequestError::kTimeout});
  for (int i = 0; i < outcomes.unfinished; ++i) stats.count_unfinished();
  // As between Slurm's clients.
  LatencyStats merged;
  merged.merge(stats.times().texts());
  records::Summary summary = stats.summarise(1s);
  merged.conclude(objectives, summary);
  return summary.objectives.front();
}

TEST(Objective, NeedsEnoughRequestsToShowIt) {
  for (const auto& [text, needed] :
       {std::pair("ttft_p99<3s", 100), {"p90<1s", 10}, {"p99.9<1s", 1000}, {"errors<1%", 100}}) {
    EXPECT_TRUE(judged(text, {needed}).met) << text;
    const records::ObjectiveResult result = judged(text, {needed - 1});
    EXPECT_FALSE(result.met || result.measured) << text;
    EXPECT_EQ(result.requests_needed, needed);
  }
  for (const char* text : {"p50<1s", "mean<1s", "max<1s", "errors<=0%"})
    EXPECT_TRUE(judged(text, {1}).met) << text;
  EXPECT_EQ(judged("p99<1ms", {3}).requests_needed, std::nullopt);
}

TEST(Objective, ARequestWithNoValueIsOverTheBound) {
  EXPECT_TRUE(judged("p99<1s", {.ok = 99, .failed = 1}).met);
  EXPECT_TRUE(judged("tpot_p99<1s", {.ok = 99, .unknown = 1}).met);
  const auto why_not = [](const char* text, Outcomes outcomes) {
    const records::ObjectiveResult result = judged(text, outcomes);
    return result.met ? "met" : result.reason.value_or("");
  };
  EXPECT_THAT(why_not("p99<1s", {.ok = 198, .failed = 3}), HasSubstr("3 of 201 requests failed"));
  EXPECT_THAT(why_not("mean<1s", {.ok = 198, .unfinished = 1}), HasSubstr("did not finish"));
  EXPECT_THAT(why_not("errors<1%", {.ok = 198, .unfinished = 9}), HasSubstr("did not finish"));
  EXPECT_THAT(why_not("tpot_p90<1s", {.ok = 50, .unknown = 50}), HasSubstr("50 of 100 replies came whole"));
  EXPECT_THAT(why_not("ttft_p90<1s", {.ok = 50, .unknown = 50}), HasSubstr("streamed no token"));
}

TEST(Diagnosis, ASlowServerIsNoLimitButOneThatFallsBehindIs) {
  EXPECT_EQ(limit_of(played([](int i) {
                       return std::array<Nanos, 3>{0ms, 0ms, 3s + i * 7919 % 1000 * 1ms};
                     }).signals()),
            "none");
  RunSignals serial =
      played([](int i) { return std::array<Nanos, 3>{0ms, 0ms, 100ms + i * 80ms}; }).signals();
  EXPECT_EQ(limit_of(serial), "server");
  serial.link_wait_share = 0.9;
  EXPECT_EQ(limit_of(serial), "link!");
  serial.link_wait_share = 0;
  serial.interface = {"eth0", 125e6};
  serial.sent_bytes_per_s = 117e6;
  EXPECT_THAT(diagnose(serial).value_or(Bottleneck{}).remedy, HasSubstr("uint8"));
}

TEST(Diagnosis, AQueueBehindTheCapIsNotTheClientsFault) {
  EXPECT_EQ(limit_of(played([](int i) { return std::array<Nanos, 3>{i * 80ms, 0ms, 100ms}; }).signals()),
            "max-in-flight");
}

TEST(Diagnosis, ALateClientIsNamedBeforeAnythingElse) {
  EXPECT_EQ(
      limit_of(played([](int i) { return std::array<Nanos, 3>{0ms, i == 9 ? 30ms : 0ms, 1ms}; }).signals()),
      "none");
  RunSignals late = played([](int i) { return std::array<Nanos, 3>{0ms, i * 5ms, i * 80ms}; }).signals();
  EXPECT_EQ(limit_of(late), "client-paused!");
  late.cpu_share_when_late = 0.99;
  EXPECT_EQ(limit_of(late), "client-cpu!");
  late.waited_for_output = true;
  EXPECT_EQ(limit_of(late), "client-output!");
  late.socket_shortage = EMFILE;
  EXPECT_EQ(limit_of(late), "client-sockets!");
  EXPECT_EQ(limit_of({.is_closed_loop = true, .sent = 9, .cpu_share = 0.97}), "client-cpu!");
  EXPECT_EQ(limit_of({.is_closed_loop = true, .sent = 0, .cpu_share = 0.97}), "none");
}

TEST(Diagnosis, RepliesThatLayUnreadAreNotTheServersFault) {
  RunSignals growing = played([](int i) { return std::array<Nanos, 3>{0ms, 0ms, i * 8ms}; }).signals();
  growing.sent = 500;
  growing.saturated_share = 0.9;
  EXPECT_EQ(limit_of(growing), "client-cpu!");
  EXPECT_EQ(limit_of({.requests = 40, .stalled = 15, .worst_stall = 1500ms, .median_latency = 500ms}),
            "client-paused!");
  EXPECT_EQ(limit_of({.requests = 40, .stalled = 15, .worst_stall = 150ms, .median_latency = 20s}), "none");
}

TEST(Diagnosis, ARequestThatIsTooLargeIsNotABusyServer) {
  RequestStats stats({}, 1s, {});
  for (int i = 0; i < 9; ++i)
    stats.count_failed({}, Instant(), {}, {"grpc RESOURCE_EXHAUSTED", "Received message larger than max"});
  EXPECT_EQ(limit_of(stats.signals()), "none");
  EXPECT_THAT(stats.summarise(1s).warnings, ElementsAre(HasSubstr("limit on size")));
}

TEST(RateSearch, EndsWithinFivePercentBelowTheTrueLimit) {
  EXPECT_TRUE(rc::check([] {
    const double limit = *rc::gen::inRange(10, 1'000'000) / 7.0;
    RateSearch search(10, 0.5);
    int steps = 0;
    for (; search.next(); ++steps) search.report(search.next() <= limit);
    RC_ASSERT(search.highest_held() <= limit && search.highest_held() >= limit / 1.05);
    RC_ASSERT(steps <= 20);
  }));
}

TEST(RateSearch, GivesUpAtItsLowestRate) {
  RateSearch search(10, 2);
  while (search.next()) search.report(false);
  EXPECT_EQ(search.highest_held(), std::nullopt);
  EXPECT_EQ(search.lowest_failed(), 2.5);
}

TEST(RequestLine, ReadsBackAsTheRecord) {
  const records::Request request{{"a \"b\"\n\xff", 2}, 0.1, std::nullopt, 1e-7, 503, "http 503"};
  std::string line;
  append_line(request, line);
  EXPECT_EQ(Record::parse(line).line(), Record::of(request).line());
}

}  // namespace
}  // namespace fullwarp::load
