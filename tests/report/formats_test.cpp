// tests/python/test_report.py reads the other formats back with real parsers.
#include "report/formats/formats.hpp"

#include "attention/results/records.hpp"
#include "base/run_records.hpp"
#include "compare/results/records.hpp"
#include "jobs/results/records.hpp"
#include "load/results/records.hpp"
#include "measure/records.hpp"
#include "report/compose.hpp"
#include "report/first_items.hpp"
#include "report/results_file.hpp"
#include "support/catalog.hpp"
#include "support/expect.hpp"
#include "verify/results/records.hpp"

namespace fullwarp::report {
namespace {

template <class... Structs>
std::string tables(const Structs&... structs) {
  const Run run{.records = {Record::of(records::Environment{}), Record::of(structs)...}};
  return to_terminal(compose(catalog(), {&run, 1}, Detail::figures), false);
}

records::Shape shape_of(std::int64_t length) {
  return {.queries = length,
          .keys = length,
          .batch = 1,
          .heads = 8,
          .kv_heads = 8,
          .dim = 64,
          .dtype = "fp16",
          .causal = "top-left"};
}

TEST(Tables, AComparisonThatWasKilledShowsItsSamples) {
  const auto sample = [](double ms, bool warmup) {
    return records::Sample{.variant = "a", .warmup = warmup, .metric = records::kWallTime, .value = ms};
  };
  const std::string text =
      tables(sample(900, true), sample(100, false), sample(300, false), sample(120, false));
  EXPECT_THAT(text, HasSubstr("120 ms  100 ms  300 ms     3"));
  EXPECT_THAT(text, HasSubstr("did not end"));
}

TEST(Tables, ARateThatTheServerFellBehindIsNotSaidToMissItsObjective) {
  EXPECT_THAT(tables(records::Summary{.key = {.step = 0}},
                     records::Capacity{
                         .objective = "p99<1s", .max_rate = 269, .failed_rate = 281, .fell_behind = true}),
              HasSubstr("holds is 269 a second. At 281 a second the server falls behind"));
}

TEST(Tables, ShowEachFigureWithItsUnitAndWhyOthersAreMissing) {
  const records::Measurement flash{
      .shape = shape_of(512),
      .backend = "flash",
      .status = "ok",
      .tflops = 26.3,
      .extra_peak_mib = 0.5,
      .timing = {.median_ms = 0.0102, .median_low_ms = 0.0101, .median_high_ms = 0.0103, .call_ms = 0.0276}};
  const records::OutputCheck check{.shape = shape_of(512),
                                   .backend = "flash",
                                   .reference = "math",
                                   .status = "ok",
                                   .max_abs_diff = 9.2e-4};
  const records::Measurement math{
      .shape = shape_of(1024), .backend = "math", .status = "oom", .reason = "it needs 4 TiB"};
  EXPECT_THAT(tables(flash, check, math), HasSubstr(R"(Attention, forward: B=1 H=8 D=64 fp16 causal top-left
  shape   back end           time  uncertainty  with launch cost  TFLOP/s  extra memory  max error
  N=512   flash           10.2 µs        ±1.0%           27.6 µs     26.3     0.500 MiB    9.2e-04
  N=1024  math      out of memory
  math at N=1024: out of memory, it needs 4 TiB.
)"));
}

TEST(Tables, TheGeometricMeanSaysWhenShapesAreMissingFromIt) {
  const auto row = [](records::Number ours, double peer) {
    return records::Benchmark{"case", ours, "peer", peer, "flash"};
  };
  EXPECT_THAT(tables(row(1, 8), row(2, 1), row(std::nullopt, 1)),
              HasSubstr("flash runs at 2.00× the speed of the fastest other back end (geometric mean over 2 "
                        "of 3 shapes; the lowest is 0.50×)."));
}

TEST(Tables, EveryTableOfASectionKeepsItsCaption) {
  const Section section{.title = "Load", .tables = {{.caption = "first"}, {.caption = "second"}}};
  const std::string text = to_terminal({{.sections = {section}}}, false);
  EXPECT_THAT(text, HasSubstr("Load: first"));
  EXPECT_THAT(text, HasSubstr("second:"));
}

TEST(Tables, UsersTextCannotDriveTheTerminal) {
  const std::string text = tables(records::Benchmark{.name = "a\x1b[2Jb"});
  EXPECT_THAT(text, HasSubstr("a\\u001b[2Jb"));
  EXPECT_THAT(text, Not(HasSubstr("\x1b")));
}

TEST(Csv, AJobsOwnRunDoesNotHideTheNumberOfTheRun) {
  const auto csv_of = [](const std::string& record) {
    const Results results = parse_results({},
                                          R"({"kind":"environment","schema":1})"
                                          "\n" +
                                              record,
                                          "r");
    std::string csv;
    write_csv(results.runs, [&](std::string_view piece) { csv += piece; });
    return csv;
  };
  EXPECT_EQ(csv_of(""), "run,run_file,run_hardware,kind,schema\r\n1,r,,environment,1\r\n");
  EXPECT_EQ(
      csv_of(R"({"kind":"job","run":"serial"})"),
      "run_number,run_file,run_hardware,kind,schema,run\r\n1,r,,environment,1,\r\n1,r,,job,,serial\r\n");
}

TEST(Tables, WhatIsUnknownIsNotShownAsZero) {
  const std::string text =
      tables(records::Summary{}, records::Client{.node = "a", .clock_offset_ms = 1.5},
             records::Profile{.name = "job", .top_kernels = {{.name = "k", .launches = 2}}});
  EXPECT_THAT(text, HasSubstr("+1.50 ms"));
  for (const char* zero : {"0 B", "0 s", "0%", "0.00"}) EXPECT_THAT(text, Not(HasSubstr(zero)));
}

TEST(Tables, TheMedianOfTwoReadingsLiesBetweenThem) {
  EXPECT_THAT(tables(records::Telemetry{.utilization_percent = 0},
                     records::Telemetry{.second = 1, .utilization_percent = 90}),
              HasSubstr("45.0%"));
}

TEST(Tables, MoreRunsAreNoRemedyForAMissingFigure) {
  EXPECT_THAT(tables(records::Verdict{.result = "inconclusive", .ratio = 1.1}), HasSubstr("--runs"));
  EXPECT_THAT(tables(records::Verdict{.result = "inconclusive"}), Not(HasSubstr("--runs")));
}

TEST(Tables, AChartOfOnlySomeProfilesSaysSo) {
  fullwarp::Run run;
  for (int i = 0; i < 41; ++i) run.records.push_back(Record::of(records::Profile{.name = "job"}));
  EXPECT_THAT(to_markdown(compose(catalog(), {&run, 1}, Detail::everything)),
              HasSubstr("the first 40 of 41 jobs"));
}

TEST(Tables, ATimingsWarningSaysWhatItMeans) {
  EXPECT_THAT(
      tables(records::Measurement{.shape = shape_of(8),
                                  .backend = "flash",
                                  .status = "ok",
                                  .timing = {.warnings = {records::warning::kShared}}}),
      HasSubstr("1 figure (flash at N=8) may be too slow, since other programs were using the device."));
}

TEST(FirstItems, AreThoseOfAStableSort) {
  using Item = std::pair<int, int>;
  FirstItems<Item> first(3, [](const Item& a, const Item& b) { return a.first < b.first; });
  for (int i = 0; i < 100; ++i) first.add({i == 90 ? -1 : i % 7, i});
  EXPECT_THAT(first.sorted(), ElementsAre(Item(-1, 90), Item(0, 0), Item(0, 7)));
  EXPECT_EQ(first.left_out(), 97U);
}

template <class... Structs>
Section summary_for(const Structs&... structs) {
  const Run run{.records = {Record::of(records::Environment{.host = "gpu-7"}), Record::of(structs)...}};
  return compose(catalog(), {&run, 1}, Detail::everything).front().summary;
}

TEST(ReportSummary, NamesTheHostAndSaysWhenNothingIsWrong) {
  const Section summary = summary_for(records::Finding{.id = "ecc", .status = "pass"});
  EXPECT_EQ(summary.title, "Summary: gpu-7");
  EXPECT_THAT(summary.notes, ElementsAre("No check found a problem (1 passed)."));
  EXPECT_EQ(summary.charts.size(), 1U);
}

TEST(ReportSummary, HasTheWorstProblemFirstWithItsRemedy) {
  EXPECT_THAT(summary_for(records::Finding{.id = "clock", .status = "warn", .message = "It is low"},
                          records::Finding{
                              .id = "ecc", .status = "fail", .message = "Errors.", .remedy = "Reset it."})
                  .notes,
              ElementsAre("Failure (ecc): Errors. Reset it.", "Warning (clock): It is low."));
}

TEST(ReportSummary, ARunWithAFailedJobIsNotTheFastest) {
  const auto batch = [](const char* name, double seconds, std::int64_t failed) {
    return records::Batch{.policy = name, .run = name, .makespan_s = seconds, .failed = failed};
  };
  EXPECT_THAT(summary_for(batch("serial", 6, 0), batch("mps", 1, 1), batch("auto", 3, 0)).notes,
              ElementsAre("The fastest way to run them was auto, in 3.00 s: 2.00× as fast as serial."));
}

TEST(ReportSummary, SaysFirstThatThereWasNoGpu) {
  const fullwarp::Run run{.records = {Record::of(records::Environment{.no_gpu_reason = "no driver"}),
                                      Record::of(records::Finding{.id = "glibc", .status = "pass"})}};
  EXPECT_THAT(to_markdown(compose(catalog(), {&run, 1}, Detail::everything)),
              testing::ContainsRegex("No GPU was checked or measured: no driver.*No check found a problem"));
}

TEST(ReportSummary, AStepThatFailedIsNotHiddenByALaterOne) {
  const auto step = [](std::int64_t number, std::int64_t ok) {
    records::Summary summary;
    summary.key.step = number;
    summary.scheduled = 10;
    summary.ok = ok;
    summary.passed = ok == 10;
    return summary;
  };
  EXPECT_THAT(summary_for(step(1, 4), step(2, 10)).notes,
              ElementsAre(HasSubstr("1 of 2 steps had failed requests"), "4 of 10 requests succeeded."));
}

TEST(ReportSummary, DoesNotSpeakForAGpuWhoseDataWasWrong) {
  const auto probe = [](double value, bool is_right) {
    return records::Probe{
        .name = records::Probe::kMemoryBandwidth, .value = value, .unit = "GB/s", .data_ok = is_right};
  };
  EXPECT_THAT(summary_for(probe(3000, true), probe(400, false)).notes,
              ElementsAre("The GPUs whose tests worked deliver at least 3000 GB/s of memory bandwidth."));
}

TEST(ReportSummary, CountsTheJobsThatNoTableShows) {
  fullwarp::Run run{.records = {Record::of(records::Environment{})}};
  const Record ok = Record::of(records::Job{.placement = {.name = "fine"}, .status = "ok"});
  for (std::size_t i = 0; i < kMostTableRows + 9; ++i) run.records.push_back(ok);
  run.records.push_back(Record::of(records::Job{.placement = {.name = "last"}, .status = "failed"}));
  const std::string text = to_markdown(compose(catalog(), {&run, 1}, Detail::everything));
  EXPECT_THAT(text, HasSubstr("Of 5010 jobs, 5009 succeeded, 1 failed"));
  EXPECT_THAT(text, HasSubstr("| last | failed |"));
  EXPECT_THAT(text, HasSubstr("- 10 more rows are left out"));
}

}  // namespace
}  // namespace fullwarp::report
