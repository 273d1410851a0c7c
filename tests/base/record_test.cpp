#include "base/record.hpp"

#include <cmath>

#include "attention/results/records.hpp"
#include "base/record_list.hpp"
#include "device/gpu/records.hpp"
#include "measure/records.hpp"
#include "support/expect.hpp"

namespace fullwarp {
namespace {

TEST(Record, WhatIsUnknownOrNotFiniteIsNull) {
  EXPECT_EQ(
      Record::of(records::Benchmark{.name = "a\"b", .median_ms = 0.1, .peer_median_ms = NAN}).line(),
      R"({"kind":"benchmark","name":"a\"b","median_ms":0.1,"peer":null,"peer_median_ms":null,"backend":null,)"
      R"("operations":null,"operation_ms":null,"min_ms":null,"max_ms":null,"rounds":null})");
}

TEST(Record, AStructSurvivesTheRoundTrip) {
  const records::Gpu gpu{.name = "µ", .multiprocessors = 132, .mig_instances = {{{"1g.10gb", "MIG-1"}}}};
  const std::string line = Record::of(gpu).line();
  EXPECT_THAT(line, HasSubstr(R"("mig_instances":[{"name":"1g.10gb","uuid":"MIG-1",)"));
  EXPECT_EQ(Record::of(Record::parse(line).as<records::Gpu>()).line(), line);
}

TEST(RecordList, GivesEachRecordBackAsItWas) {
  const std::vector<std::string> lines{
      R"({"kind":"a","n":18446744073709551615,"x":0.1,"whole":2.0,"o":{"z":[-1,null],"a":"µ"}})",
      R"({"n":true,"kind":"a"})", R"({"n":"","kind":"b"})"};
  RecordList list;
  for (const std::string& line : lines) list.push_back(Record::parse(line));
  for (std::size_t i = 0; i < lines.size(); ++i) EXPECT_EQ(list[i].line(), lines[i]);
  EXPECT_EQ(list.count("a"), 2U);
}

TEST(Record, BytesThatAreNotUtf8DoNotLoseTheRecord) {
  EXPECT_THAT(Record::of(records::Benchmark{.name = "a\xff"}).line(), HasSubstr("a\xef\xbf\xbd"));
}

TEST(Record, AWholeNumberMayBeWrittenWithAPoint) {
  EXPECT_EQ(Record::parse(R"({"N":512.0})").as<records::Shape>().queries, 512);
}

TEST(Record, WrongFieldsAreNamed) {
  const auto complaint = [](const std::string& line) {
    return message_of([&] { return Record::parse(line).as<records::Case>(); });
  };
  EXPECT_THAT(complaint(R"({"N":1.5,"status":"ok"})"), HasSubstr("`N` must be a whole number"));
  EXPECT_THAT(complaint(R"({"N":"512","status":"ok"})"), HasSubstr("`N` must be a whole number"));
  EXPECT_THAT(complaint(R"({"N":1})"), HasSubstr("`status` is missing"));
  EXPECT_THAT(complaint(R"({"N":1,"N":2})"), HasSubstr("appears twice"));
  EXPECT_THAT(complaint("[1]"), HasSubstr("not a JSON object"));
  EXPECT_THAT(complaint("{\"a\":" + std::string(100000, '[')), HasSubstr("nested"));
}

}  // namespace
}  // namespace fullwarp
