#include "verify/slurm/outliers.hpp"
#include "support/expect.hpp"

namespace fullwarp::verify {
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

}  // namespace
}  // namespace fullwarp::verify
