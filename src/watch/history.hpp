#pragma once

#include <filesystem>
#include <vector>

#include "report/catalog.hpp"
#include "verify/baseline/baseline.hpp"
#include "watch/records.hpp"

namespace fullwarp::watch {

/// All that `watch` keeps. Its file is a results file with one run, so `report` and `verify --baseline` read
/// it.
struct History {
  /// As it was last seen, with the latest probes and their errors.
  verify::Machine machine{};
  verify::Findings findings{};
  verify::Baseline baseline{};
  /// Oldest first.
  std::vector<records::Change> changes{};
  records::WatchState state{};

  /// It is empty if there is no such file. Throws `InvalidInput` if the file holds anything else.
  [[nodiscard]] static History read(const std::filesystem::path& path, const report::Catalog& catalog);
  /// Replaces the file in one step.
  void write(const std::filesystem::path& path) const;

  /// It drops the oldest, beyond a bound.
  void add_change(const records::Change& change);
};

[[nodiscard]] report::Provider results_provider();

}  // namespace fullwarp::watch
