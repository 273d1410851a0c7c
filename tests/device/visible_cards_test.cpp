#include "device/gpu/visible_cards.hpp"

#include "support/expect.hpp"

namespace fullwarp::gpu {
namespace {

const std::vector<CardIdentity> kAlike{
    {"A100", "GPU-aa11"}, {"A100", "GPU-ab22", {"MIG-11", "MIG-22"}}, {"A100", "GPU-cc33"}};

std::vector<std::size_t> picked(std::optional<std::string_view> visible) {
  std::vector<std::size_t> indices;
  for (const VisibleCard& card : select_visible(kAlike, visible, false)) {
    EXPECT_EQ(card.ordinal, static_cast<int>(indices.size()));
    indices.push_back(card.index);
  }
  return indices;
}

TEST(VisibleCards, FollowTheVariable) {
  EXPECT_THAT(picked(std::nullopt), ElementsAre(0, 1, 2));
  EXPECT_THAT(picked(""), IsEmpty());
  EXPECT_THAT(picked("2, 0"), ElementsAre(2, 0));
  EXPECT_THAT(picked("GPU-cc33,GPU-aa"), ElementsAre(2, 0));
  EXPECT_THAT(picked("MIG-22"), ElementsAre(1));
  EXPECT_THAT(picked("MIG-22,MIG-11"), ElementsAre(1));
  EXPECT_THAT(picked("MIG-GPU-ab22/1/0"), ElementsAre(1));
}

TEST(VisibleCards, EndAtTheFirstEntryThatNamesNone) {
  EXPECT_THAT(picked("0,2,-1,1"), ElementsAre(0, 2));
  EXPECT_THAT(picked("1,7,0"), ElementsAre(1));
  EXPECT_THAT(picked("GPU-a"), IsEmpty());
  EXPECT_THAT(picked("NoDevFiles"), IsEmpty());
  EXPECT_THAT(picked("0,0"), IsEmpty());
}

TEST(VisibleCards, UnlikeCardsAreNotNumberedByGuess) {
  const std::vector<CardIdentity> unlike{{"P400", "GPU-1"}, {"V100", "GPU-2"}};
  EXPECT_THAT(select_visible(unlike, "0", false),
              ElementsAre(VisibleCard{0, std::nullopt}, VisibleCard{1, std::nullopt}));
  EXPECT_THAT(select_visible(unlike, "1", true), ElementsAre(VisibleCard{1, 0}));
  EXPECT_THAT(select_visible(unlike, "GPU-2", false), ElementsAre(VisibleCard{1, 0}));
}

}  // namespace
}  // namespace fullwarp::gpu
