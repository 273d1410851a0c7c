#include "fullwarp/link/weights.hpp"

#include <thread>
#include <vector>

#include "link/support.hpp"

namespace fullwarp::link {
namespace {

SharedWeights share_filled(const std::string& name, int value) {
  std::vector<int> values(4096, value);
  const Tensor tensor{values.data(), kInt32, Device::cpu(), {std::ssize(values)}};
  return {name, std::array{NamedTensor{"x", tensor}, NamedTensor{"tied", tensor}}, Device::cpu(),
          bytes_in("notes")};
}

TEST(Weights, AWorkersWriteIsItsOwnAndItsTensorsOutliveTheSharer) {
  const std::string name = fresh_name();
  SharedWeights shared = share_filled(name, 7);
  EXPECT_EQ(shared.bytes(), 4096 * sizeof(int));
  const Message writer = attach(name, kAmple);
  std::ranges::fill(ints_of(writer.at("x")), 8);
  const Message other = attach(name, kAmple);
  shared.close();
  EXPECT_EQ(value_of(writer), 8);
  EXPECT_EQ(value_of(other), 7);
  EXPECT_EQ(other.at("tied").data, other.at("x").data);
  EXPECT_EQ(text_in(other.bytes), "notes");
  EXPECT_THROW(static_cast<void>(attach(name, 0s)), TimedOut);
}

TEST(Weights, TheNameIsNeverFreeWhileVersionsReplaceEachOther) {
  const std::string name = fresh_name();
  std::vector<SharedWeights> versions;
  versions.push_back(share_filled(name, 0));
  constexpr int kVersions = 100;
  const std::jthread worker([&] {
    for (int seen = 0; seen < kVersions;) {
      const int value = value_of(attach(name, 0s));
      ASSERT_GE(value, seen);
      seen = value;
    }
  });
  for (int version = 1; version <= kVersions; ++version) {
    versions.push_back(share_filled(name, version));
    EXPECT_TRUE(versions[versions.size() - 2].wait_until_ended(kAmple));
  }
  EXPECT_FALSE(versions.back().wait_until_ended(0s));
  std::vector<WeightsStatus> listed = list_weights();
  std::erase_if(listed, [&](const WeightsStatus& one) { return one.name != name || !one.sharer_pid; });
  EXPECT_THAT(listed, testing::ElementsAre(testing::Field(&WeightsStatus::sharer_pid, ::getpid())));
}

}  // namespace
}  // namespace fullwarp::link
