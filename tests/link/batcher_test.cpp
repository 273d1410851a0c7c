#include "fullwarp/link/batcher.hpp"

#include <future>
#include <thread>

#include "link/support.hpp"

namespace fullwarp::link {
namespace {

struct Batches {
  std::vector<std::string> seen;
  bool is_refusing = false;

  Batcher::Sink sink() {
    return [this](Bytes frame) {
      if (is_refusing) throw TimedOut("no room");
      std::string& text = seen.emplace_back();
      for (const Frame& message : unbatch(frame))
        text += std::to_string(message.type) + text_in(message.payload);
    };
  }
};

TEST(Batcher, FlushesOnACountASizeACallAndTheEnd) {
  Batches batches;
  {
    Batcher batcher(batches.sink(), {.count = 3, .bytes = 100, .delay = {}});
    for (const char* text : {"a", "", "c", "d"}) batcher.add(1, bytes_in(text));
    batcher.add(2, bytes_in(std::string(200, 'e')));
    batcher.add(3, bytes_in("f"));
    batcher.flush();
    batcher.flush();
    batcher.add(4, bytes_in("g"));
  }
  EXPECT_THAT(batches.seen, ElementsAre("1a11c", "1d", "2" + std::string(200, 'e'), "3f", "4g"));
}

TEST(Batcher, FlushesOnADeadlineAgainAndAgain) {
  std::promise<void> sent;
  Batcher batcher([&](Bytes) { std::exchange(sent, {}).set_value(); }, {.delay = 5ms});
  for (int i = 0; i < 3; ++i) {
    const std::future<void> arrival = sent.get_future();
    const auto start = std::chrono::steady_clock::now();
    batcher.add(1, {});
    ASSERT_EQ(arrival.wait_for(kAmple), std::future_status::ready);
    EXPECT_GE(std::chrono::steady_clock::now() - start, 5ms);
  }
}

TEST(Batcher, ASinkThatFailsLosesAndRepeatsNothing) {
  Batches batches{.is_refusing = true};
  Batcher batcher(batches.sink(), {.count = 2, .delay = {}});
  batcher.add(1, {});
  EXPECT_THROW(batcher.add(2, {}), TimedOut);
  EXPECT_THROW(batcher.close(), TimedOut);
  batches.is_refusing = false;
  batcher.add(2, {});
  batcher.close();
  EXPECT_THAT(batches.seen, ElementsAre("1", "2"));
  EXPECT_THAT(message_of([&] { batcher.add(3, {}); }), HasSubstr("closed"));
}

TEST(Batcher, ARefusedMessageThatWentAloneDoesNotCutTheNextBatchShort) {
  Batches batches{.is_refusing = true};
  Batcher batcher(batches.sink(), {.count = 2, .bytes = 100, .delay = {}});
  EXPECT_THROW(batcher.add(1, bytes_in(std::string(200, 'a'))), TimedOut);
  batches.is_refusing = false;
  batcher.add(2, {});
  batcher.add(3, {});
  EXPECT_THAT(batches.seen, ElementsAre("23"));
}

TEST(Batcher, KeepsEachThreadsOrder) {
  std::array<int, 2> counts{};
  Batcher batcher(
      [&](Bytes frame) {
        for (const Frame& message : unbatch(frame))
          EXPECT_EQ(text_in(message.payload), std::to_string(counts.at(message.type)++));
      },
      {.count = 7, .delay = 20us});
  const auto work = [&](std::uint16_t type) {
    for (int i = 0; i < 2000; ++i) batcher.add(type, bytes_in(std::to_string(i)));
  };
  {
    const std::array threads{std::jthread(work, 0), std::jthread(work, 1)};
  }
  batcher.close();
  EXPECT_THAT(counts, ElementsAre(2000, 2000));
}

}  // namespace
}  // namespace fullwarp::link
