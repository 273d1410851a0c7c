#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/run.hpp"
#include "command/flags.hpp"
#include "fullwarp/core/device.hpp"
#include "report/compose.hpp"
#include "report/results_file.hpp"

namespace fullwarp::command {

/// Refuses, before any work, an output that cannot be written or that would destroy an input or another
/// output. Paths that were not given are skipped.
void check_outputs(const std::vector<std::optional<std::string>>& outputs,
                   const std::vector<std::string>& inputs = {});

/// The files that are named among the words of these commands, which may be their inputs.
[[nodiscard]] std::vector<std::string> files_named_in(const std::vector<std::string>& commands);

/// Where the results of a measuring command go. Each path may be "-", in place of the tables.
struct Destinations {
  std::vector<std::string> jsonl;
  std::vector<std::string> html;
  std::vector<std::string> markdown{};
  /// What to print in place of the usual tables.
  std::function<report::RunReport(const report::Catalog&, const Run&)> screen{};
  /// How many jobs a batch has, so that a reader can say how many are missing.
  std::optional<std::int64_t> jobs{};
  bool is_dry_run = false;
  /// Whether a complete run that measured nothing replaces earlier results. By default, if it passed.
  std::function<bool(const Run& run, bool passed)> is_worth_keeping{};
};

/// The flags that every measuring command has.
struct OutputFlags {
  std::optional<std::string> jsonl, html, markdown;

  void declare(Flags& flags);
  /// `check_outputs` on these and on `others`.
  void check(const std::vector<std::string>& inputs = {},
             std::vector<std::optional<std::string>> others = {}) const;
  [[nodiscard]] Destinations destinations() const;
};

void declare_device(Flags& flags, std::optional<Device>& device);

/// Those of a command that measures one device.
struct MeasureFlags {
  std::optional<Device> device;
  std::optional<int> threads;
  OutputFlags outputs;

  void declare(Flags& flags);
};

/// The runs in a results file, of which there is at least one. Its warnings are logged, as is each run
/// that is incomplete.
[[nodiscard]] std::vector<Run> read_runs(const report::Catalog& catalog, const std::string& path,
                                         report::RecordsToRead wanted = report::RecordsToRead::those_shown);

/// Runs `measure`, then writes the reports and prints the tables, also after Ctrl-C. Gives the exit status.
/// It locks the files first, and adds the `end` record. A run that fails with nothing measured replaces no
/// file.
[[nodiscard]] int measure_and_show(const report::Catalog& catalog, const Destinations& destinations,
                                   const std::function<void(Recorder&)>& measure);

/// The same, for work that says itself whether it passed.
[[nodiscard]] int judge_and_show(const report::Catalog& catalog, const Destinations& destinations,
                                 const std::function<bool(Recorder&)>& work);

/// The paths that were given.
[[nodiscard]] std::vector<std::string> given(const std::vector<std::optional<std::string>>& paths);

}  // namespace fullwarp::command
