#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <vector>

#include "attention/cuda/schedule.hpp"
#include "attention/slice.hpp"

namespace fullwarp::attn {
namespace {

/// Any mask over a small sequence, a tile of its queries, and the mask's plain definition.
struct MaskedTile {
  static int pick(int least, int most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }

  static Problem pick_problem() {
    const int queries = pick(1, 40);
    const int keys = pick(0, 40);
    const int diagonal = *rc::gen::element(0, keys - queries, pick(-45, 45));
    const Mask mask{*rc::gen::element(-Mask::kUnlimited, diagonal, diagonal - pick(0, 30)),
                    *rc::gen::element(Mask::kUnlimited, diagonal, diagonal + pick(0, 30))};
    return {.batch = 1, .heads = 1, .kv_heads = 1, .queries = queries, .keys = keys, .mask = mask};
  }

  Problem problem = pick_problem();
  Sequence sequence = problem.sequence(0);
  Mask mask = problem.mask;
  IndexRange rows = sequence.queries_from(pick(0, sequence.queries - 1), pick(1, 16));

  [[nodiscard]] bool sees(int query, int key) const {
    return query < sequence.queries && key < sequence.keys && key >= query + mask.lowest &&
           key <= query + mask.highest;
  }

  [[nodiscard]] int visible_pairs(IndexRange keys) const {
    int count = 0;
    for (int query = rows.first; query < rows.end; ++query) {
      for (int key = keys.first; key < keys.end; ++key) count += sees(query, key) ? 1 : 0;
    }
    return count;
  }
};

TEST(Mask, RangesOfKeysAndOfQueriesAgreeWithTheDefinition) {
  EXPECT_TRUE(rc::check([] {
    const MaskedTile tile;
    const Sequence& sequence = tile.sequence;
    for (int query = 0; query < sequence.queries; ++query) {
      for (int key = 0; key < sequence.keys + 3; ++key)
        RC_ASSERT(tile.mask.keys_seen_by(sequence, query).contains(key) == tile.sees(query, key));
    }
    for (int key = 0; key < sequence.keys; ++key) {
      for (int query = 0; query < sequence.queries + 3; ++query)
        RC_ASSERT(tile.mask.queries_that_see(sequence, key).contains(query) == tile.sees(query, key));
    }
  }));
}

TEST(Mask, ATileVisitsTheBlocksWithAVisibleKeyAndMasksThoseWithAHiddenOne) {
  EXPECT_TRUE(rc::check([] {
    const MaskedTile tile;
    const int size = MaskedTile::pick(1, 12);
    const IndexRange visited =
        blocks_of(tile.mask.keys_seen_by_any(tile.sequence, tile.rows), kernels::Divisor(size));
    const IndexRange unmasked = tile.mask.keys_seen_by_all(tile.sequence, tile.rows);
    for (int block = 0; block * size < tile.sequence.keys + size; ++block) {
      const IndexRange keys{block * size, (block + 1) * size};
      RC_ASSERT(visited.contains(block) == (tile.visible_pairs(keys) > 0));
      RC_ASSERT(unmasked.contains(keys) == (tile.visible_pairs(keys) == size * tile.rows.size()));
    }
  }));
}

TEST(Mask, ABlockOfKeysVisitsTheQueriesThatSeeOneAndMasksThoseThatMissOne) {
  EXPECT_TRUE(rc::check([] {
    const MaskedTile tile;
    RC_PRE(tile.sequence.keys > 0);
    const IndexRange keys =
        tile.sequence.keys_from(MaskedTile::pick(0, tile.sequence.keys - 1), MaskedTile::pick(1, 12));
    for (int query = 0; query < tile.sequence.queries + 3; ++query) {
      int seen = 0;
      for (int key = keys.first; key < keys.end; ++key) seen += tile.sees(query, key) ? 1 : 0;
      RC_ASSERT(tile.mask.queries_that_see_any(tile.sequence, keys).contains(query) == (seen > 0));
      RC_ASSERT(tile.mask.queries_that_see_all(tile.sequence, keys).contains(query) == (seen == keys.size()));
    }
  }));
}

TEST(Mask, ASliceSeesWhatTheWholeSees) {
  EXPECT_TRUE(rc::check([] {
    const MaskedTile tile;
    const int first_key = MaskedTile::pick(0, tile.sequence.keys);
    const Problem slice = slice_keys(slice_queries(tile.problem, 0, 0, tile.rows.first, tile.rows.end),
                                     {first_key, tile.sequence.keys});
    for (int query = 0; query < slice.queries; ++query) {
      for (int key = 0; key < slice.keys; ++key)
        RC_ASSERT(slice.mask.keys_seen_by(slice.sequence(0), query).contains(key) ==
                  tile.sees(tile.rows.first + query, first_key + key));
    }
  }));
}

TEST(IndexRange, HasItsFirstIndexAndNotItsEnd) {
  constexpr IndexRange kRange{4, 9};
  std::vector<int> inside;
  for (int index = 0; index < 12; ++index) {
    if (kRange.contains(index)) inside.push_back(index);
  }
  EXPECT_EQ(inside, (std::vector{4, 5, 6, 7, 8}));
  EXPECT_TRUE(kRange.contains(kRange));
  EXPECT_FALSE(kRange.contains(IndexRange{3, 9}));
  EXPECT_FALSE(kRange.contains(IndexRange{4, 10}));
}

TEST(ScoreTransform, ItsTwoPartsMultiplyByTheScaleAndTheSoftmaxGetsAPositiveOne) {
  for (const float scale : {0.125F, -0.5F, 0.0F, -0.0F}) {
    const ScoreTransform transform = ScoreTransform::scaled_by(scale);
    EXPECT_GT(transform.magnitude, 0);
    EXPECT_EQ(transform(3) * transform.magnitude, 3 * scale);
    EXPECT_EQ(transform.scale(), scale);
    EXPECT_EQ(transform.is_identity(), scale > 0);
  }
}

}  // namespace
}  // namespace fullwarp::attn
