#include "compare/saved.hpp"

#include <fmt/core.h>

#include "report/results_file.hpp"
#include "support/catalog.hpp"
#include "support/expect.hpp"

namespace fullwarp::compare {
namespace {

std::vector<Run> stored(const std::string& driver, const std::string& records) {
  return report::parse_results(
             catalog(), R"({"kind":"environment","schema":1,"driver":")" + driver + "\"}\n" + records + "\n",
             driver)
      .runs;
}

std::string flash(const std::string& fields) {
  return R"({"kind":"measurement","N":512,"backend":"flash",)" + fields + "}\n";
}

std::string bandwidth(const std::string& value) {
  return R"({"kind":"probe","name":"memory-bandwidth","unit":"GB/s","median_low_ms":0.999,"median_high_ms":1.001,"value":)" +
         value + "}\n";
}

const std::string kOneMs = flash(R"("status":"ok","median_ms":1,"min_ms":0.99,"max_ms":1.01)");

TEST(Saved, TheMemoryThatWasFreeToTestIsNoFigure) {
  const std::string tested = R"({"kind":"probe","name":"memory-pattern","unit":"GiB","value":)";
  const auto verdicts = compare_saved(catalog(), stored("570", kOneMs + tested + "78}"),
                                      stored("570", kOneMs + tested + "40}"), 0.02)
                            .verdicts;
  ASSERT_EQ(verdicts.size(), 1U);
  EXPECT_EQ(verdicts.front().metric, "flash N=512");
}

TEST(Saved, ATimeShouldFallAndARateRise) {
  const auto verdicts =
      compare_saved(catalog(), stored("570", kOneMs + bandwidth("800")),
                    stored("580", flash(R"("status":"ok","median_ms":1.5,"min_ms":1.49,"max_ms":1.51)") +
                                      bandwidth("900")),
                    0.02)
          .verdicts;
  ASSERT_EQ(verdicts.size(), 2U);
  EXPECT_EQ(verdicts.at(0).result, "better");
  EXPECT_EQ(verdicts.at(1).result, "worse");
  EXPECT_EQ(verdicts.at(1).metric, "flash N=512");
  EXPECT_THAT(verdicts.at(1).context_differences, ElementsAre("driver: 570 → 580"));
  EXPECT_THAT(verdicts.at(1).warnings, ElementsAre("not-interleaved"));
}

TEST(Saved, FiguresOfOneNameAreMatchedInTheirOrder) {
  std::string records;
  for (int i = 1; i <= 300; ++i) records += bandwidth(std::to_string(i));
  const auto verdicts = compare_saved(catalog(), stored("a", records), stored("a", records), 0.02).verdicts;
  ASSERT_EQ(verdicts.size(), 300U);
  EXPECT_EQ(verdicts.back().metric, "memory-bandwidth (300)");
  for (const records::Verdict& verdict : verdicts) ASSERT_EQ(verdict.ratio, 1);
}

TEST(Saved, ATinyDifferenceIsTheSame) {
  EXPECT_EQ(compare_saved(catalog(), stored("a", bandwidth("823.2")), stored("a", bandwidth("823.5")), 0.02)
                .verdicts.at(0)
                .result,
            "same");
}

TEST(Saved, AFigureWithoutASpreadDecidesNothing) {
  for (const std::string spread : {"", R"(,"min_ms":2,"max_ms":2,"intervals":1)"}) {
    const auto single = stored("a", flash(R"("status":"ok","median_ms":2)" + spread));
    EXPECT_EQ(compare_saved(catalog(), stored("a", kOneMs), single, 0.02).verdicts.at(0).result,
              "inconclusive");
  }
}

TEST(Saved, AMeasurementThatNowFailsIsWorse) {
  const auto failed = stored("a", flash(R"("status":"oom")"));
  EXPECT_EQ(compare_saved(catalog(), stored("a", kOneMs), failed, 0.02).verdicts.at(0).result, "worse");
  EXPECT_EQ(compare_saved(catalog(), failed, stored("a", kOneMs), 0.02).verdicts.at(0).result, "better");
}

TEST(Saved, WhatOnlyOneRunHasIsSaid) {
  const ComparisonResult outcome =
      compare_saved(catalog(), stored("a", kOneMs + bandwidth("1")), stored("a", kOneMs), 0.02);
  EXPECT_THAT(outcome.findings.at(0).message, testing::Optional(HasSubstr("memory-bandwidth")));
  EXPECT_EQ(outcome.verdicts.at(1).result, "inconclusive");
  EXPECT_THAT(message_of([] {
                return compare_saved(catalog(), stored("a", bandwidth("1")), stored("b", kOneMs), 0.02);
              }),
              HasSubstr("share no figure"));
}

TEST(Saved, AShapeThatNoLongerStartsIsWorse) {
  const auto failed = stored("a", R"({"kind":"case","N":512,"status":"oom"})");
  const auto verdicts = compare_saved(catalog(), stored("a", kOneMs), failed, 0.02).verdicts;
  ASSERT_EQ(verdicts.size(), 1U);
  EXPECT_EQ(verdicts.at(0).metric, "flash N=512");
  EXPECT_EQ(verdicts.at(0).result, "worse");
  EXPECT_EQ(compare_saved(catalog(), failed, stored("a", kOneMs), 0.02).verdicts.at(0).result, "better");
}

TEST(Saved, AFailedVariantStandsForItsOwnMetricsAlone) {
  const auto variant = [](const std::string& name) {
    return R"({"kind":"variant","status":"ok","metric":"m","median":1,"min":1,"max":1,"runs":5,"name":")" +
           name + "\"}\n";
  };
  const std::string failed = R"({"kind":"variant","name":"a","status":"error"})";
  const auto verdicts = compare_saved(catalog(), stored("a", variant("a") + variant("a, b")),
                                      stored("a", failed + "\n" + variant("a, b")), 0.02)
                            .verdicts;
  ASSERT_EQ(verdicts.size(), 2U);
  EXPECT_EQ(verdicts.at(0).result, "worse");
  EXPECT_EQ(verdicts.at(1).result, "same");
}

TEST(Saved, AFastWrongResultIsWorse) {
  const std::string wrong = bandwidth(R"(900,"data_ok":false)") +
                            flash(R"("status":"ok","median_ms":0.5,"min_ms":0.5,"max_ms":0.51)") +
                            R"({"kind":"output_check","N":512,"backend":"flash","status":"fail"})";
  const auto verdicts =
      compare_saved(catalog(), stored("a", bandwidth("800") + kOneMs), stored("a", wrong), 0.02).verdicts;
  ASSERT_EQ(verdicts.size(), 2U);
  for (const records::Verdict& verdict : verdicts) EXPECT_EQ(verdict.result, "worse");
}

TEST(Saved, ALinkBenchmarkIsOnlyAsSureAsItsRounds) {
  const auto result = [](const std::string& older, const std::string& newer) {
    const std::string start = R"({"kind":"benchmark","backend":"link","name":"pack","median_ms":100,)";
    return compare_saved(catalog(), stored("a", start + older + "}"), stored("a", start + newer + "}"), 0.02)
        .verdicts.at(0)
        .result;
  };
  EXPECT_EQ(result(R"("operation_ms":1,"min_ms":1,"max_ms":1)", R"("operation_ms":2,"min_ms":2,"max_ms":2)"),
            "inconclusive");
  const std::string older = R"("operation_ms":1,"min_ms":0.8,"max_ms":1.2)";
  const std::string newer = R"("operation_ms":2,"min_ms":1.6,"max_ms":2.4)";
  EXPECT_EQ(result(older, newer), "inconclusive");
  EXPECT_EQ(result(older + R"(,"rounds":9)", newer + R"(,"rounds":9)"), "worse");
}

/// One request at a time. `replies` has a digit for each second.
std::vector<Run> closed_loop(const std::string& replies) {
  std::string records;
  double total = 0;
  for (std::size_t second = 0; second < replies.size(); ++second) {
    records += fmt::format(R"({{"kind":"second","second":{0},"sent":{1},"done":{1}}})"
                           "\n",
                           second, replies[second]);
    total += replies[second] - '0';
  }
  return stored("a", records + fmt::format(R"({{"kind":"summary","achieved_rate":{}}})",
                                           total / static_cast<double>(replies.size())));
}

TEST(Saved, SecondsWithoutAReplyCountInTheSpreadOfARate) {
  const auto result = [](const std::string& older, const std::string& newer) {
    return compare_saved(catalog(), closed_loop(older), closed_loop(newer), 0.02).verdicts.at(0).result;
  };
  EXPECT_EQ(result("110010101100011010100110010101", "101001001101010010011100100101"), "inconclusive");
  EXPECT_EQ(result("1010101010101010101010101010101010101011", "1000100010001000100010001000100010001001"),
            "worse");
  EXPECT_EQ(result("8888", "4444"), "worse");
}

TEST(Saved, AFigureTakenBesideOtherProgramsGetsNoVerdict) {
  const auto shared =
      stored("a", flash(R"("status":"ok","median_ms":3,"min_ms":2.99,"max_ms":3.01,"warnings":["shared"])"));
  for (const ComparisonResult& outcome : {compare_saved(catalog(), stored("a", kOneMs), shared, 0.02),
                                          compare_saved(catalog(), shared, stored("a", kOneMs), 0.02)}) {
    const records::Verdict& verdict = outcome.verdicts.at(0);
    EXPECT_EQ(verdict.result, "inconclusive");
    EXPECT_EQ(verdict.ratio_low, std::nullopt);
    EXPECT_EQ(outcome.findings.at(0).id, "disturbed");
  }
}

TEST(Saved, WhatCannotSeeOtherProgramsGoesByTheRestOfItsRun) {
  const auto result = [](const std::string& neighbour) {
    const auto batch = [](int seconds) {
      return fmt::format(
          R"({{"kind":"batch","policy":"auto","ok":1,"failed":0,"cancelled":0,"makespan_s":{}}})", seconds);
    };
    return compare_saved(catalog(), stored("a", kOneMs + batch(4)), stored("a", neighbour + batch(8)), 0.02)
        .verdicts.at(1)
        .result;
  };
  EXPECT_EQ(result(kOneMs), "worse");
  EXPECT_EQ(result(flash(R"("status":"ok","median_ms":1,"warnings":["shared"])")), "inconclusive");
}

TEST(Saved, AClientThatFellBehindIsNoFaultOfTheServer) {
  const auto load = [](const std::string& limited) {
    return stored("a",
                  R"({"kind":"summary","rate":5,"latency_ms":{"p50":10},"client_limited":)" + limited + "}");
  };
  const records::Verdict verdict = compare_saved(catalog(), load("false"), load("true"), 0.02).verdicts.at(0);
  EXPECT_EQ(verdict.result, "inconclusive");
  EXPECT_THAT(verdict.warnings, testing::Contains("client-limited"));
}

}  // namespace
}  // namespace fullwarp::compare
