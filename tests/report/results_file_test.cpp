#include "report/results_file.hpp"

#include "base/temporary_folder.hpp"
#include "support/catalog.hpp"
#include "support/expect.hpp"

namespace fullwarp::report {
namespace {

const std::string kEnvironment = R"({"kind":"environment","schema":1})";
const std::string kFinding = R"({"kind":"finding","id":"gpu","status":"skip"})";

std::string complaint(const std::string& text) {
  return message_of([&] { return parse_results(catalog(), text, "r.jsonl"); });
}

TEST(ResultsFile, LineEndsAndBlankLinesDoNotMatter) {
  for (const std::string end : {"\n", "\r\n", "\r", "\n\n  \n"}) {
    EXPECT_EQ(parse_results(catalog(), std::string(kEnvironment).append(end).append(kFinding).append(end), "")
                  .runs.at(0)
                  .records.size(),
              2U);
  }
}

TEST(ResultsFile, JoinedFilesAreSeparateRuns) {
  const Results results =
      parse_results(catalog(), kEnvironment + "\n" + kFinding + "\n\xef\xbb\xbf" + kEnvironment, "");
  EXPECT_EQ(results.runs.size(), 2U);
  EXPECT_THAT(results.warnings, IsEmpty());
}

TEST(ResultsFile, UnknownKindsAndFieldsAreKept) {
  const std::string later = R"({"kind":"from-the-future","nested":{"a":[1]}})";
  EXPECT_EQ(parse_results(catalog(), kEnvironment + "\n" + later, "").runs.at(0).records[1].line(), later);
}

TEST(ResultsFile, ALastLineCutByACrashCostsOnlyItself) {
  for (std::size_t size = 1; size < kFinding.size(); ++size) {
    const Results results =
        parse_results(catalog(), std::string(kEnvironment).append("\n").append(kFinding, 0, size), "r.jsonl");
    ASSERT_EQ(results.runs.at(0).records.size(), 1U);
    ASSERT_THAT(results.warnings, ElementsAre(HasSubstr("r.jsonl:2: the last line is incomplete")));
  }
}

TEST(ResultsFile, ACutLineCostsOnlyItselfWhenAnotherFileFollows) {
  for (const std::string& between : {std::string(), std::string("\n"), std::string(3, '\0')}) {
    const Results results = parse_results(
        catalog(), (kEnvironment + "\n{\"kind\":\"fi").append(between).append(kEnvironment), "r.jsonl");
    ASSERT_EQ(results.runs.size(), 2U);
    EXPECT_TRUE(results.runs.front().has_cut_line);
    EXPECT_FALSE(results.runs.back().has_cut_line);
  }
}

TEST(ResultsFile, ReadsAlikeWhereverABlockEnds) {
  const TemporaryFolder folder;
  const std::string start = kEnvironment + "\r\n" + kFinding + "\r\n{\"kind\":\"fi\r\n";
  // The second run starts at each place near the end of the first block, which is a mebibyte.
  for (std::size_t short_of = 0; short_of < 48; short_of += 3) {
    std::string text((1 << 20) - start.size() - short_of, ' ');
    folder.put("r", text.append(start).append(kEnvironment).append("\r\n").append(kFinding));
    const Results results = read_results(catalog(), folder.path() / "r");
    ASSERT_EQ(results.runs.size(), 2U);
    ASSERT_EQ(results.runs.front().records.size(), 2U);
    ASSERT_EQ(results.runs.back().records.size(), 2U);
    ASSERT_THAT(results.warnings, ElementsAre(HasSubstr("r:3: the last line is incomplete")));
  }
}

TEST(ResultsFile, AnyOtherFaultNamesItsLine) {
  EXPECT_THAT(complaint(kEnvironment + "\n{\"kind\n" + kFinding),
              HasSubstr("r.jsonl:2: it is not valid JSON"));
  EXPECT_THAT(complaint(kEnvironment + "\n\n{\"kind\":\"probe\",\"name\":3}"),
              HasSubstr("r.jsonl:3: the field `name`"));
  EXPECT_THAT(complaint(kFinding), HasSubstr("r.jsonl:1: a results file starts with an `environment`"));
  EXPECT_THAT(complaint(R"({"kind":"environment","schema":2})"), HasSubstr("it has schema 2"));
  EXPECT_THAT(complaint("\n"), HasSubstr("holds no records"));
}

}  // namespace
}  // namespace fullwarp::report
