#include <fmt/core.h>

#include <memory>

#include "base/files.hpp"
#include "command/console.hpp"
#include "command/output_folder.hpp"
#include "command/outputs.hpp"
#include "measure/active_device.hpp"
#include "survey/feature.hpp"
#include "survey/screen.hpp"
#include "survey/survey.hpp"

namespace fullwarp::survey {

using namespace command;

namespace {

struct SurveyFlags {
  std::optional<std::string> out;
  bool no_torch = false;
  MeasureFlags measure;
};

int run_survey(const SurveyFlags& options, const Invocation& invocation) {
  Survey survey({.command_line = invocation.command_line(),
                 .executable = invocation.executable,
                 .device = measure::choose_device(options.measure.device),
                 .threads = options.measure.threads.value_or(0),
                 .with_torch = !options.no_torch});

  const OutputFolder folder("fullwarp-results", options.out);
  const std::string results = folder.path() / "results.jsonl";
  const std::string page = folder.path() / "report.html";
  make_folder(folder.path());
  options.measure.outputs.check({}, {results, page});
  Destinations destinations = options.measure.outputs.destinations();
  destinations.jsonl.push_back(results);
  destinations.html.push_back(page);
  destinations.screen = one_screen;
  const int status = measure_and_show(invocation.catalog, destinations,
                                      [&](Recorder& recorder) { survey.run(recorder, show_progress); });
  if (status != kCouldNotRun) log(fmt::format("wrote {} and {}", results, page));
  return status;
}

Action declare_survey(Flags flags) {
  const auto options = std::make_shared<SurveyFlags>();
  flags.path("--out", "DIR",
             "Where results.jsonl and report.html go (default: a new folder in fullwarp-results/)",
             options->out);
  flags.toggle("--no-torch", "Leave out PyTorch's back ends, even where they are installed",
               options->no_torch);
  options->measure.declare(flags);
  return [options](const Invocation& invocation) { return run_survey(*options, invocation); };
}

}  // namespace

Feature feature() {
  return {
      .commands = {{"survey", "Describe this machine, and measure what it delivers",
                    "fullwarp survey --out results", declare_survey}},
      .results = {.kinds = report::kinds_of<records::Recommendation>(),
                  .sections = [](const Run& run,
                                 report::Detail detail) { return std::vector{advice_section(run, detail)}; },
                  .verdict = survey_verdict}};
}

}  // namespace fullwarp::survey
