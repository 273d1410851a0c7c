#include <future>
#include <numeric>
#include <thread>

#include "base/units.hpp"
#include "link/channel/lease_table.hpp"
#include "link/pool/shared_file.hpp"
#include "link/support.hpp"

namespace fullwarp::link {
namespace {

std::future<std::vector<int>> read_all(const std::string& name) {
  return std::async(std::launch::async, [name] {
    std::vector<int> values;
    Reader reader(name, kAmple);
    while (const auto message = reader.receive(nullptr, kAmple)) values.push_back(value_of(*message));
    return values;
  });
}

std::vector<int> count_to(int end) {
  std::vector<int> values(static_cast<std::size_t>(end));
  std::iota(values.begin(), values.end(), 0);
  return values;
}

TEST(Channel, WithSharedWritesABorrowedTensorIsSharedAndAnyOtherIsCopied) {
  const std::string name = fresh_name();
  Publisher publisher(name, {.shared_writes = true});
  Reader reader(name, kAmple);
  const Tensor borrowed = publisher.borrow(kInt32, {4});
  std::iota(ints_of(borrowed).begin(), ints_of(borrowed).end(), 0);
  std::array own{10, 11, 12, 13};
  const std::array<NamedTensor, 5> tensors{{{"back", {&ints_of(borrowed)[3], kInt32, {}, {2}, {-2}}},
                                            {"view", {&ints_of(borrowed)[1], kInt32, {}, {2}, {2}}},
                                            {"own", {own.data(), kInt32, {}, {2}, {2}}},
                                            {"one", {own.data(), kInt32}},
                                            {"none", {nullptr, kInt32, {}, {0, 5}}}}};
  publisher.publish(tensors, bytes_in("label"));
  own = {};
  ints_of(borrowed)[1] = 99;

  const Message message = next_of(reader);
  EXPECT_EQ(text_in(message.bytes), "label");
  EXPECT_EQ(*static_cast<int*>(message.at("view").data), 99);
  EXPECT_THAT(ints_of(message.at("back")), ElementsAre(3, 1));
  EXPECT_THAT(ints_of(message.at("own")), ElementsAre(10, 12));
  EXPECT_THAT(ints_of(message.at("one")), ElementsAre(10));
  EXPECT_EQ(message.at("none").shape, Extents({0, 5}));
}

TEST(Channel, TheBufferThatIsPreparedForTheNextBorrowTakesNoRoomFromAnother) {
  const std::string name = fresh_name();
  Publisher publisher(name, {.initial_bytes = 8 * kKiB, .max_bytes = 8 * kKiB, .shared_writes = true});
  Reader reader(name, kAmple);
  const auto pass = [&](int count) {
    const Tensor tensor = publisher.borrow(kInt32, {count}, nullptr, kAmple);
    std::ranges::fill(ints_of(tensor), count);
    publisher.publish(std::array{NamedTensor{"x", tensor}}, {}, nullptr, kAmple);
    EXPECT_EQ(std::ranges::count(ints_of(next_of(reader).at("x")), count), count);
  };
  for (const int count : {512, 512, 512, 2048, 512, 512}) pass(count);
  EXPECT_EQ(publisher.status().pool.used_bytes, 0);
  pass(512);
  publisher.close();
  EXPECT_THROW(std::ignore = publisher.borrow(kInt32, {512}), InvalidInput);
}

TEST(Channel, AManifestOfAnySizeArrivesWholeAndAnotherChannelsTensorIsCopied) {
  for (const Delivery delivery : {Delivery::broadcast, Delivery::queue}) {
    const std::string name = fresh_name();
    Publisher publisher(name, {.delivery = delivery, .depth = 3, .shared_writes = true});
    Publisher other(fresh_name(), {.shared_writes = true});
    Reader reader(name, kAmple);
    for (int length = 1; length < 400; ++length) {
      const std::string key(static_cast<std::size_t>(length), 'k');
      const Tensor tensor = (length % 5 == 0 ? other : publisher).borrow(kInt32, {length});
      std::ranges::fill(ints_of(tensor), length);
      publisher.publish(std::array{NamedTensor{key, tensor}}, {}, nullptr, kAmple);
      EXPECT_EQ(std::ranges::count(ints_of(next_of(reader).at(key)), length), length);
    }
  }
}

TEST(Channel, ABroadcastReachesEveryReaderInOrderThroughASmallPool) {
  const std::string name = fresh_name();
  std::array readers{read_all(name), read_all(name), read_all(name)};
  Publisher publisher(name, {.max_bytes = 16 * kKiB, .depth = 5});
  publisher.wait_for_readers(3, kAmple);
  for (int i = 0; i < 2000; ++i) publish_filled(publisher, i, 1 + i % 2000);
  publisher.close();
  for (auto& reader : readers) EXPECT_EQ(reader.get(), count_to(2000));
}

TEST(Channel, AQueueGivesEachMessageToOneReader) {
  const std::string name = fresh_name();
  std::array readers{read_all(name), read_all(name), read_all(name)};
  Publisher publisher(name, {.delivery = Delivery::queue, .depth = 3});
  publisher.wait_for_readers(3, kAmple);
  Reader idle(name, kAmple);
  {
    const std::jthread odd([&] {
      for (int i = 1; i < 3000; i += 2) publish_filled(publisher, i);
    });
    for (int i = 0; i < 3000; i += 2) publish_filled(publisher, i);
  }
  publisher.close();
  std::vector<int> all;
  for (auto& reader : readers) std::ranges::copy(reader.get(), std::back_inserter(all));
  std::ranges::sort(all);
  EXPECT_EQ(all, count_to(3000));
  EXPECT_FALSE(idle.receive());
}

TEST(Channel, WhatAQueuesReaderLeftUnreadGoesToTheNext) {
  const std::string name = fresh_name();
  Publisher publisher(name, {.delivery = Delivery::queue, .depth = 4});
  Reader first(name, kAmple);
  for (int i = 0; i < 9; ++i) {
    publish_filled(publisher, i);
    if (i < 6) next_of(first);
  }
  first.close();
  Reader second(name, kAmple);
  for (int i = 6; i < 9; ++i) EXPECT_EQ(value_of(next_of(second)), i);
}

TEST(Channel, OneSlotIsNotReusedWhileEitherReaderHoldsIt) {
  const std::string name = fresh_name();
  Publisher publisher(name, {.max_bytes = 64 * kKiB});
  Reader quick(name, kAmple);
  Reader slow(name, kAmple);
  publish_filled(publisher, 1, 16 * kKiB);
  next_of(quick);
  Tensor kept = next_of(slow).at("x");
  slow.close();
  EXPECT_THAT(message_of<TimedOut>([&] { return publisher.borrow(kInt32, {1}, nullptr, 20ms); }),
              HasSubstr("1 messages in flight"));
  kept = {};
  publish_filled(publisher, 2, 16 * kKiB);
  EXPECT_EQ(value_of(next_of(quick)), 2);
  publisher.flush(kAmple);
  EXPECT_EQ(publisher.status().abandoned, 0);
}

TEST(Channel, AMessageThatIsKeptDoesNotStopTheOthers) {
  const std::string name = fresh_name();
  Publisher publisher(name, {.depth = 2});
  Reader reader(name, kAmple);
  publish_filled(publisher, 7);
  const Message kept = next_of(reader);
  for (int i = 0; i < 10; ++i) {
    publish_filled(publisher, i);
    EXPECT_EQ(value_of(next_of(reader)), i);
  }
  EXPECT_EQ(value_of(kept), 7);
}

TEST(Channel, ReceivedIsNotYetReleased) {
  for (const Delivery delivery : {Delivery::broadcast, Delivery::queue}) {
    const std::string name = fresh_name();
    Publisher publisher(name, {.delivery = delivery, .max_bytes = 64 * kKiB});
    Reader reader(name, kAmple);
    publish_filled(publisher, 1);
    EXPECT_THROW(publisher.wait_until_received(0s), TimedOut);
    {
      const Message held = next_of(reader);
      publisher.wait_until_received(0s);
      EXPECT_THROW(publisher.flush(0s), TimedOut);
    }
    int own = 0;
    const std::array too_much{NamedTensor{"all", publisher.borrow(kInt32, {16 * kKiB})},
                              NamedTensor{"more", {&own, kInt32}}};
    EXPECT_THROW(publisher.publish(too_much, {}, nullptr, kAmple), OutOfMemory);
  }
}

TEST(Channel, AReaderHasFinishedOnceItReleasesOrAsksAgainButNotIfItAborts) {
  for (const Delivery delivery : {Delivery::broadcast, Delivery::queue}) {
    const std::string name = fresh_name();
    Publisher publisher(name, {.delivery = delivery});
    Reader reader(name, kAmple);
    publish_filled(publisher, 1);
    const Message kept = next_of(reader);
    EXPECT_THROW(static_cast<void>(publisher.wait_until_finished(0s)), TimedOut);
    publish_filled(publisher, 2);
    next_of(reader);
    EXPECT_EQ(publisher.wait_until_finished(0s).unfinished, 0);
    publish_filled(publisher, 3);
    Message failed = next_of(reader);
    reader.abort();
    failed = {};
    EXPECT_EQ(publisher.wait_until_finished(kAmple).unfinished, 1);
  }
}

TEST(Channel, AReaderThatLeavesOrComesBetweenMessagesIsNotSteady) {
  const std::string name = fresh_name();
  Publisher publisher(name);
  Reader steady(name, kAmple);
  Reader early(name, kAmple);
  publish_filled(publisher, 1);
  for (Reader* reader : {&steady, &early}) next_of(*reader);
  early.close();
  Reader late(name, kAmple);
  publish_filled(publisher, 2);
  for (Reader* reader : {&steady, &late}) next_of(*reader);
  const Receipt receipt = publisher.wait_until_finished(kAmple);
  EXPECT_EQ(receipt.unfinished, 0);
  EXPECT_EQ(receipt.steady_readers, 1);
}

TEST(Channel, NothingIsPublishedToNobody) {
  Publisher publisher(fresh_name());
  EXPECT_THAT(message_of<TimedOut>([&] { publish_filled(publisher, 1, 1, 10ms); }),
              HasSubstr("It has 0 readers"));
  EXPECT_EQ(publisher.status().pool.used_bytes, 0);
  EXPECT_THAT(message_of<OutOfMemory>([&] { return publisher.borrow(kInt32, {1 << 30}); }),
              HasSubstr("more than the pool's limit"));
}

TEST(Channel, ItsNameIsTakenOnlyWhileItIsOpenAndItsMessagesOutliveIt) {
  const std::string name = fresh_name();
  EXPECT_THAT(message_of<TimedOut>([&] { return Reader(name, 0s); }), HasSubstr("has no publisher"));
  auto publisher = std::make_unique<Publisher>(name);
  EXPECT_THAT(message_of([&] { return Publisher(name); }), HasSubstr("has a publisher already"));
  Reader reader(name, 0s);
  publish_filled(*publisher, 5);
  const std::vector<ChannelStatus> channels = list_channels();
  const auto listed = std::ranges::find(channels, name, &ChannelStatus::name);
  ASSERT_NE(listed, channels.end());
  EXPECT_EQ(listed->readers.at(0).held, 1);

  publisher.reset();
  Publisher successor(name);
  EXPECT_EQ(value_of(next_of(reader)), 5);
  EXPECT_FALSE(reader.receive());
  Reader next(name, kAmple);
  successor.abort();
  EXPECT_THROW(next_of(next), PeerLost);
  for (const char* bad : {"", "a b", "a\nb"})
    EXPECT_THAT(message_of([&] { return Publisher(bad); }), HasSubstr("cannot name a channel"));
}

TEST(Channel, ClosingEndsAnotherThreadsWait) {
  const std::string name = fresh_name();
  Publisher publisher(name);
  Reader reader(name, kAmple);
  auto reading = std::async(std::launch::async, [&] { return reader.receive(nullptr, kAmple).has_value(); });
  auto waiting = std::async(std::launch::async, [&] { publisher.wait_for_readers(2, kAmple); });
  std::this_thread::sleep_for(5ms);
  reader.close();
  EXPECT_FALSE(reading.get());
  publisher.close();
  EXPECT_THAT(message_of([&] { waiting.get(); }), HasSubstr("is closed"));
}

TEST(LeaseTable, AReaderCannotReleaseWhatAnotherHolds) {
  const SharedFile memory(ControlBlock::size_for(4));
  const ControlBlock control(memory.base(), 4);
  Pool manifests({.max_bytes = kMiB});
  LeaseTable leases(control, Delivery::broadcast);
  ASSERT_EQ(leases.add_reader(1), 0);
  ASSERT_EQ(leases.add_reader(2), 1);
  const std::size_t slot = leases.reserve_slot();
  leases.resources_of(slot).manifest = manifests.allocate(1);
  leases.announce(slot, nullptr);
  for (std::uint64_t count = 0; const std::size_t claimed : {slot, slot, slot + 1, std::size_t{60'000}}) {
    control.release_word(1, count) = ControlBlock::released(count, claimed);
    ++count;
  }
  leases.collect();
  EXPECT_EQ(leases.in_flight(), 1);
  leases.remove_reader(0);
  EXPECT_EQ(manifests.statistics().blocks, 0);
}

}  // namespace
}  // namespace fullwarp::link
