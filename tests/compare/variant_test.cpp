#include "compare/variant.hpp"

#include "support/expect.hpp"

namespace fullwarp::compare {
namespace {

std::vector<std::string> each(const std::vector<Variant>& variants, std::string Variant::* field) {
  std::vector<std::string> texts;
  texts.reserve(variants.size());
  for (const Variant& variant : variants) texts.push_back(variant.*field);
  return texts;
}

TEST(Sweep, ParametersMultiplyInTheCommandAndItsEnvironment) {
  const auto variants = expand({{.command = "run -sm {split}", .environment = {{"T", "{t}"}}}},
                               {parse_parameter("split=layer,tensor"), parse_parameter("t=1, 2")});
  EXPECT_THAT(each(variants, &Variant::name),
              ElementsAre("split=layer t=1", "split=layer t=2", "split=tensor t=1", "split=tensor t=2"));
  EXPECT_EQ(variants.back().command, "run -sm tensor");
  EXPECT_EQ(variants.back().environment.at(0).second, "2");
}

TEST(Sweep, ACommandThatUsesNoParameterRunsOnce) {
  const auto variants =
      expand({{.command = "old"}, {.name = "new", .command = "new {n}"}}, {parse_parameter("n=1,2")});
  EXPECT_THAT(each(variants, &Variant::name), ElementsAre("old", "new n=1", "new n=2"));
}

TEST(Sweep, OnlyItsOwnBracesAreFilledAndOnlyOnce) {
  EXPECT_EQ(fill("awk '{print}' ${a} {a}{b} {{a}}", {{"a", "{b}"}, {"b", "$1\\"}}),
            "awk '{print}' ${a} {b}$1\\ {{b}}");
}

TEST(Sweep, AValueMayBeEmptyOrHoldAComma) {
  EXPECT_THAT(parse_parameter(R"(gpus=,0\,1,a=b)").values, ElementsAre("", "0,1", "a=b"));
}

TEST(Sweep, EqualCommandsGetNamesOfTheirOwn) {
  EXPECT_THAT(each(expand({{.command = "a"}, {.command = "a"}}, {}), &Variant::name),
              ElementsAre("a", "a (2)"));
}

TEST(Sweep, MistakesAreNamed) {
  const auto complaint = [](const std::vector<Variant>& templates, const std::vector<Parameter>& parameters) {
    return message_of([&] { return expand(templates, parameters); });
  };
  const Parameter many{"a", std::vector<std::string>(20, "x")};
  EXPECT_THAT(complaint({{.command = "run {spilt}"}}, {parse_parameter("split=a,b")}),
              HasSubstr("nothing uses the parameter split"));
  EXPECT_THAT(complaint({{.command = "run"}}, {}), HasSubstr("nothing to compare"));
  EXPECT_THAT(complaint({{.command = "run"}, {.command = " "}}, {}), HasSubstr("empty"));
  EXPECT_THAT(complaint({{.command = "{a}"}}, {many, many}), HasSubstr("given twice"));
  EXPECT_THAT(complaint({{.command = "{a}{b}"}}, {many, {"b", many.values}}), HasSubstr("more than 256"));
  EXPECT_THAT(message_of([] { return parse_parameter("layer,tensor"); }), HasSubstr("is not like"));
}

}  // namespace
}  // namespace fullwarp::compare
