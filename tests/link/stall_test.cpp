// Waits with no timeout that nothing would end.
#include <future>
#include <thread>

#include "base/units.hpp"
#include "link/channel/wait_limits.hpp"
#include "link/support.hpp"

namespace fullwarp::link {
namespace {

class Stalls : public testing::Test {
 protected:
  void SetUp() override { wait_limits = {1ms, 1ms, 1h, 1ms, 1ms, 1ms}; }
  void TearDown() override { wait_limits = {}; }

  /// Keeps each message until it has the next, as Python's `for` does. Gives how many it got.
  [[nodiscard]] std::future<int> read_in_a_loop() const {
    return std::async(std::launch::async, [this] {
      Reader reader(name, kAmple);
      int count = 0;
      for (std::optional<Message> held; (held = reader.receive());) ++count;
      return count;
    });
  }

  const std::string name = fresh_name();
};

TEST_F(Stalls, AReaderThatHoldsThePoolOrTheDepthWhileItWaitsIsAnError) {
  for (const Delivery delivery : {Delivery::broadcast, Delivery::queue}) {
    std::future<int> reading = read_in_a_loop();
    Publisher publisher(name, {.delivery = delivery, .max_bytes = 64 * kKiB, .depth = 1});
    publish_filled(publisher, 1, 10'000);
    EXPECT_THAT(message_of<OutOfMemory>([&] { return publisher.borrow(kInt32, {10'000}); }),
                HasSubstr("Release each message before the next, or raise its max_size"));
    EXPECT_THAT(message_of<OutOfMemory>([&] { publisher.publish({}); }), HasSubstr("raise its depth"));
    EXPECT_THAT(message_of<Error>([&] { publisher.flush(); }), HasSubstr("call wait_until_received"));
    EXPECT_THROW(publisher.flush(300ms), TimedOut);
    EXPECT_EQ(publisher.wait_until_finished().unfinished, 0);
    publisher.close();
    EXPECT_EQ(reading.get(), 1);
  }
}

TEST_F(Stalls, APublisherThatHoldsThePoolOrIsItsOwnReaderIsAnError) {
  Publisher publisher(name, {.max_bytes = 64 * kKiB, .depth = 1});
  const Tensor held = publisher.borrow(kInt32, {10'000});
  EXPECT_THAT(message_of<OutOfMemory>([&] { return publisher.borrow(kInt32, {10'000}); }),
              HasSubstr("The publisher's own tensors"));
  const Reader reader(name, kAmple);
  publisher.publish({});
  EXPECT_THAT(message_of<OutOfMemory>([&] { publisher.publish({}); }), HasSubstr("is also the reader"));
  EXPECT_THAT(message_of<Error>([&] { publisher.wait_until_received(); }), HasSubstr("is also the reader"));
}

TEST_F(Stalls, APeerThatNeverCameOrHasGoneIsAnError) {
  EXPECT_THAT(message_of<TimedOut>([&] { return Reader(name); }), HasSubstr("has no publisher"));
  Publisher publisher(name, {.delivery = Delivery::queue});
  EXPECT_THROW(publisher.wait_for_readers(1), TimedOut);
  EXPECT_THAT(message_of<TimedOut>([&] { publisher.publish({}); }), HasSubstr("Not enough readers came"));
  Reader reader(name, kAmple);
  publisher.publish({});
  reader.close();
  EXPECT_THAT(message_of<PeerLost>([&] { publisher.publish({}); }), HasSubstr("Its last reader left"));
  Reader(name, kAmple).abort();
  EXPECT_THAT(message_of<PeerLost>([&] { publisher.flush(); }), HasSubstr("Its last reader died"));
}

TEST_F(Stalls, ASlowReaderIsWaitedForBesideOneThatHasFinished) {
  std::future<int> quick = read_in_a_loop();
  const std::jthread slow([&] {
    Reader reader(name, kAmple);
    const Message held = next_of(reader);
    std::this_thread::sleep_for(400ms);
  });
  Publisher publisher(name);
  publisher.wait_for_readers(2, kAmple);
  publisher.publish({});
  EXPECT_EQ(publisher.wait_until_finished().unfinished, 0);
  publisher.close();
  EXPECT_EQ(quick.get(), 1);
}

TEST_F(Stalls, AReadersWorkerThreadIsWaitedFor) {
  std::future<void> reading = std::async(std::launch::async, [&] {
    Reader reader(name, kAmple);
    std::promise<void> has_begun;
    const std::jthread worker([&, message = next_of(reader)] {
      message.owner->used_on(nullptr);
      has_begun.set_value();
      std::this_thread::sleep_for(400ms);
    });
    has_begun.get_future().wait();
    EXPECT_EQ(value_of(reader.receive().value_or(Message{})), 2);
  });
  Publisher publisher(name, {.depth = 1});
  publish_filled(publisher, 1);
  publish_filled(publisher, 2, 1, std::nullopt);
  reading.get();
}

}  // namespace
}  // namespace fullwarp::link
