#include "slurm/sbatch_options.hpp"
#include "support/expect.hpp"

namespace fullwarp::slurm {
namespace {

TEST(SbatchOptions, EverySpellingIsRead) {
  for (const std::vector<std::string>& words : std::vector<std::vector<std::string>>{
           {"-p", "gpu"}, {"-pgpu"}, {"--partition=gpu"}, {"-p", "cpu", "--partition", "gpu"}})
    EXPECT_EQ(SbatchOptions(words).value_of({"--partition", "-p"}), "gpu");
  EXPECT_EQ(SbatchOptions({"--gres-flags=enforce-binding"}).value_of({"--gres"}), std::nullopt);
}

}  // namespace
}  // namespace fullwarp::slurm
