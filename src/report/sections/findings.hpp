#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "base/run.hpp"
#include "base/run_records.hpp"
#include "report/document.hpp"

namespace fullwarp::report {

[[nodiscard]] bool is_problem(const records::Finding& finding);

/// A run's findings, the worst first. Those that differ only in their GPU share a row.
class FindingList {
 public:
  explicit FindingList(const Run& run);

  [[nodiscard]] const std::vector<records::Finding>& rows() const { return rows_; }
  [[nodiscard]] bool any_passed() const;
  /// "1 warning, 32 passed"
  [[nodiscard]] std::string counts() const;
  /// "ecc on cuda:1"
  [[nodiscard]] std::string subject(const records::Finding& row) const;

  /// What is wrong and how to fix it, or that nothing is.
  [[nodiscard]] std::vector<std::string> verdict() const;
  [[nodiscard]] Chart chart() const;
  [[nodiscard]] Section section(Detail detail) const;

 private:
  /// One for each status, the worst first, and one for any that a later release adds.
  using Counts = std::array<std::size_t, 6>;

  std::vector<records::Finding> rows_;
  Counts counts_{};
  std::size_t left_out_ = 0;
  bool names_gpus_ = false;
};

}  // namespace fullwarp::report
