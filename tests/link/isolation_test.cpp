// One holder's write never changes another's tensor.
#include <future>

#include "link/channel/file_view.hpp"
#include "link/support.hpp"

namespace fullwarp::link {
namespace {

/// The count of elements: few enough to be copied, or so many that they are mapped, and end within a page.
class Isolation : public testing::TestWithParam<std::int64_t> {
 protected:
  [[nodiscard]] static std::size_t bytes() { return static_cast<std::size_t>(GetParam()) * sizeof(int); }
  static void fill(const Tensor& tensor, int value) { std::ranges::fill(ints_of(tensor), value); }
  static int value_in(const Tensor& tensor) { return value_of({.tensors = {{"x", tensor}}}); }
  static void send(Publisher& publisher, const Tensor& tensor) {
    publisher.publish(std::array{NamedTensor{"x", tensor}}, {}, nullptr, kAmple);
  }

  const std::string name = fresh_name();
};

INSTANTIATE_TEST_SUITE_P(Sizes, Isolation, testing::Values(1024, kLeastMappedBytes + 64));

TEST_P(Isolation, ThePublisherAndEachReaderKeepTheirOwnValues) {
  Publisher publisher(name);
  Reader first(name, kAmple);
  Reader second(name, kAmple);
  Reader slow(name, kAmple);
  const Tensor own = publisher.borrow(kInt32, {GetParam()});
  fill(own, 1);
  send(publisher, own);
  EXPECT_EQ(publisher.status().pool.used_bytes, bytes());
  const std::array got{next_of(first).at("x"), next_of(second).at("x")};
  fill(got[0], 2);
  EXPECT_EQ(value_in(own), 1);
  fill(own, 3);
  EXPECT_THAT((std::array{value_in(got[0]), value_in(got[1]), value_of(next_of(slow)), value_in(own)}),
              ElementsAre(2, 1, 1, 3));
}

TEST_P(Isolation, ASoleReadersWriteReachesNeitherThePublisherNorALateJoiner) {
  for (const Delivery delivery : {Delivery::broadcast, Delivery::queue}) {
    Publisher publisher(name, {.delivery = delivery, .max_bytes = bytes()});
    Reader first(name, kAmple);
    const Tensor own = publisher.borrow(kInt32, {GetParam()});
    fill(own, 1);
    send(publisher, own);
    const Tensor written = next_of(first).at("x");
    fill(written, 2);
    Reader late(name, kAmple);
    send(publisher, own);
    EXPECT_THAT((std::array{value_in(own), value_of(next_of(late)), value_in(written)}),
                ElementsAre(1, 1, 2));
  }
}

TEST_P(Isolation, EachMessageHasTheValuesOfItsOwnTime) {
  Publisher publisher(name);
  Reader reader(name, kAmple);
  const Tensor own = publisher.borrow(kInt32, {GetParam()});
  for (const int value : {1, 1, 2, 3}) {
    fill(own, value);
    send(publisher, own);
  }
  const Tensor written = next_of(reader).at("x");
  fill(written, 9);
  for (const int value : {1, 2, 3}) EXPECT_EQ(value_of(next_of(reader)), value);
}

TEST_P(Isolation, ATensorThatFillsThePoolCanBeRefilledAndSentAgain) {
  Publisher publisher(name, {.max_bytes = bytes()});
  auto reading = std::async(std::launch::async, [&] {
    std::vector<int> values;
    Reader reader(name, kAmple);
    while (const auto message = reader.receive(nullptr, kAmple)) values.push_back(value_of(*message));
    return values;
  });
  const Tensor own = publisher.borrow(kInt32, {GetParam()});
  for (int value = 0; value < 4; ++value) {
    fill(own, value);
    send(publisher, own);
  }
  publisher.close();
  EXPECT_THAT(reading.get(), ElementsAre(0, 1, 2, 3));
}

TEST_P(Isolation, TwoTensorsThatFillThePoolCanBeRefilledInTurn) {
  const std::size_t page_multiple = bytes() / 4096 * 4096;
  const Extents shape{static_cast<std::int64_t>(page_multiple / sizeof(int))};
  Publisher publisher(name, {.max_bytes = 2 * page_multiple});
  Reader reader(name, kAmple);
  const std::array own{publisher.borrow(kInt32, shape), publisher.borrow(kInt32, shape)};
  std::vector<int> values;
  std::future<void> reading;
  for (std::size_t count = 0; count < 6; ++count) {
    fill(own.at(count % 2), static_cast<int>(count));
    if (count == 2) {
      // Late, so that the first tensor's last message still holds its room.
      reading = std::async(std::launch::async, [&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        while (const auto message = reader.receive(nullptr, kAmple)) values.push_back(value_of(*message));
      });
    }
    EXPECT_NO_THROW(send(publisher, own.at(count % 2)));
  }
  publisher.close();
  reading.get();
  EXPECT_THAT(values, ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_P(Isolation, RowsOfOneTensorAreFilledAndSentInTurn) {
  Publisher publisher(name, {.max_bytes = 3 * bytes()});
  Reader reader(name, kAmple);
  const Tensor rows = publisher.borrow(kInt32, {3, GetParam()});
  for (int i = 0; i < 3; ++i) {
    const Tensor row{static_cast<int*>(rows.data) + i * GetParam(), kInt32, {}, {GetParam()}};
    fill(row, i + 1);
    send(publisher, row);
  }
  fill(rows, 9);
  for (const int value : {1, 2, 3}) EXPECT_EQ(value_of(next_of(reader)), value);
}

TEST_P(Isolation, AWrittenPageDoesNotHideTheBlocksNextMessage) {
  Publisher publisher(name, {.max_bytes = bytes()});
  std::array readers{Reader(name, kAmple), Reader(name, kAmple)};
  for (int value = 0; value < 3; ++value) {
    const Tensor own = publisher.borrow(kInt32, {GetParam()}, nullptr, kAmple);
    fill(own, value);
    send(publisher, own);
    fill(own, 8);
    for (Reader& reader : readers) {
      const Message message = next_of(reader);
      EXPECT_EQ(value_of(message), value);
      fill(message.at("x"), 9);
    }
  }
}

TEST_P(Isolation, NeighboursInOnePageDoNotDisturbEachOther) {
  Publisher publisher(name);
  Reader reader(name, kAmple);
  const std::array own{publisher.borrow(kInt32, {GetParam()}), publisher.borrow(kInt32, {GetParam()})};
  fill(own[0], 1);
  send(publisher, own[0]);
  const Tensor written = next_of(reader).at("x");
  fill(written, 8);
  fill(own[0], 9);
  fill(own[1], 2);
  send(publisher, own[1]);
  EXPECT_EQ(value_of(next_of(reader)), 2);
  EXPECT_EQ(value_in(written), 8);
}

TEST_P(Isolation, TwoNamesForOneTensorAndTheBytesAreEachTheReadersOwn) {
  Publisher publisher(name);
  std::array readers{Reader(name, kAmple), Reader(name, kAmple)};
  const Tensor own = publisher.borrow(kInt32, {GetParam()});
  fill(own, 1);
  std::vector<std::byte> frame(serialized_size(own));
  serialize(own, frame);
  publisher.publish(std::array{NamedTensor{"x", own}, NamedTensor{"y", own}}, frame);
  for (Reader& reader : readers) {
    const Message message = next_of(reader);
    for (const Tensor& tensor : {message.at("x"), message.at("y"), deserialize(message.bytes)}) {
      EXPECT_EQ(value_in(tensor), 1);
      fill(tensor, 2);
    }
  }
}

}  // namespace
}  // namespace fullwarp::link
