#include "verify/playbook/claims.hpp"
#include "verify/playbook/context_fit.hpp"
#include "verify/two_v100.hpp"

namespace fullwarp::verify {
namespace {

std::map<std::string, records::Claim> claims_on(const Machine& machine, const Playbook& playbook) {
  const Findings findings = judge(machine, Rules::load());
  std::map<std::string, records::Claim> claims;
  for (const PlaybookClaim& claim : playbook.claims)
    claims[claim.id] = test_claim(playbook, claim, {&machine, &findings});
  return claims;
}

TEST_F(TwoV100, ItsPlaybookHoldsWhereAFileCanTell) {
  auto claims = claims_on(machine, Playbook::load("v100"));
  for (const char* id : {"fp16-not-bf16", "no-marlin", "last-cuda", "last-driver", "last-cudnn",
                         "last-pytorch", "last-triton", "no-flash-attention-2"}) {
    EXPECT_EQ(claims[id].result, "holds") << id;
    EXPECT_THAT(claims[id].context_differences, IsEmpty());
  }
  EXPECT_THAT(claims["fp16-not-bf16"].measured, testing::Optional(HasSubstr("10.2 → 97.7 TFLOP/s, 9.58×")));
  EXPECT_EQ(claims["tensor-split"].result, "not_testable");
  EXPECT_THAT(claims["tensor-split"].recommendation, testing::Optional(HasSubstr("--set model=FILE")));
  EXPECT_THAT(claims["ecc-off"].steps, testing::Contains(HasSubstr("nvidia-smi -e 0")));
}

TEST_F(TwoV100, ItsAdviceDoesNotTravelToAnotherCard) {
  machine.gpus = {{.name = "NVIDIA H100", .capability = "9.0", .memory_mib = 16384}};
  machine.probes.at(3).value = 100;
  auto claims = claims_on(machine, Playbook::load("v100"));
  EXPECT_EQ(claims["fp16-not-bf16"].result, "does_not_hold");
  EXPECT_EQ(claims["last-cuda"].result, "does_not_hold");
  EXPECT_THAT(claims["peer-access"].recommendation, testing::Optional(HasSubstr("gpus: >=2 needed, 1 here")));
  EXPECT_THAT(claims["last-cuda"].context_differences,
              ElementsAre("gpu: V100 SXM2 there, NVIDIA H100 here", "capability: 7.0 there, 9.0 here",
                          "gpus: >=2 there, 1 here", "link: nvlink there, none here"));
}

TEST(PlaybookFile, AFaultNamesItsLine) {
  const auto complaint = [](const std::string& rest) {
    return message_of(
        [&] { return Playbook::parse("[[claim]]\nid = 'a'\nadvice = 'b'\n" + rest, "p.toml"); });
  };
  EXPECT_THAT(complaint(""), StartsWith("p.toml:1: `claim` needs exactly one of"));
  EXPECT_THAT(complaint("probes = { a = 'bandwith', b = 'x' }"), StartsWith("p.toml:4: "));
  EXPECT_THAT(complaint("commands = { a = 'x', b = 'y', metric = 'no group' }"),
              testing::MatchesRegex("p.toml:4: .*has no group.*"));
  EXPECT_THAT(complaint("commands = { a = 'x', b = 'y' }\nholds_if = 'faster'"), StartsWith("p.toml:5: "));
  EXPECT_THAT(complaint("commands = { a = 'x', b = 'y' }\nmargin = 0.05"), HasSubstr("ambiguous"));
}

GgufHeader eight_billion() {
  return {"llama",
          {{"block_count", {32}},
           {"context_length", {131072}},
           {"embedding_length", {4096}},
           {"attention.head_count", {32}},
           {"attention.head_count_kv", {8}}},
          5 * kGiB};
}

TEST(ContextFit, CountsKeysAndValuesOfEachLayer) {
  const ContextFit fit = fit_context(eight_billion(), 15.0 * kGiB);
  EXPECT_EQ(fit.cache_bytes, 16.0 * kGiB);
  EXPECT_EQ(fit.fitting_tokens, 81920U);
  EXPECT_EQ(fit_context(eight_billion(), 21.0 * kGiB).fitting_tokens, 131072U);
  EXPECT_EQ(fit_context(eight_billion(), 4.0 * kGiB).fitting_tokens, 0U);
}

ContextFit fit_with(const std::map<std::string, std::vector<std::uint64_t>>& changes) {
  GgufHeader header = eight_billion();
  for (const auto& [key, values] : changes) header.numbers[key] = values;
  return fit_context(header, 0);
}

auto needs_exactly(double gibibytes) {
  return testing::AllOf(testing::Field(&ContextFit::cache_bytes, gibibytes * kGiB),
                        testing::Field(&ContextFit::is_upper_bound, false));
}

auto needs_at_most(double gibibytes) {
  return testing::AllOf(testing::Field(&ContextFit::cache_bytes, gibibytes * kGiB),
                        testing::Field(&ContextFit::is_upper_bound, true));
}

TEST(ContextFit, LayersThatKeepLessCountLess) {
  EXPECT_THAT(fit_with({{"full_attention_interval", {4}}}), needs_exactly(4));
  EXPECT_THAT(fit_with({{"attention.key_length", {256}}, {"attention.value_length", {256}}}),
              needs_exactly(32));
  EXPECT_THAT(fit_with({{"block_count", {4}}, {"attention.head_count_kv", {0, 8, 0, 4}}}),
              needs_exactly(0.75));
  EXPECT_THAT(fit_with({{"block_count", {2}},
                        {"attention.sliding_window", {32768}},
                        {"attention.sliding_window_pattern", {1, 0}}}),
              needs_exactly(0.625));
}

TEST(ContextFit, AWindowWithoutItsLayersOrLayersWithoutTheirWindowGiveAnUpperBound) {
  EXPECT_THAT(fit_with({{"attention.sliding_window", {4096}}}), needs_at_most(16));
  EXPECT_THAT(fit_with({{"block_count", {2}}, {"attention.sliding_window_pattern", {1, 0}}}),
              needs_at_most(1));
}

}  // namespace
}  // namespace fullwarp::verify
