#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/run.hpp"
#include "measure/stored_figure.hpp"
#include "report/document.hpp"

namespace fullwarp::report {

struct RecordKind {
  std::string_view name;
  /// Throws `InvalidInput` if the record has a field that we cannot read.
  void (*check)(const Record& record);
  /// Whether the record shows that its run has measured something, and so is worth more than earlier results.
  /// A description of the machine does not, nor do the failures that a typing error gives.
  bool (*is_result)(const Record& record);
  /// Records that come in millions and that no table shows are read only for CSV.
  bool is_only_for_csv;
};

template <class... Structs>
[[nodiscard]] std::vector<RecordKind> kinds_of() {
  return {RecordKind{Structs::kKind, [](const Record& record) { static_cast<void>(record.as<Structs>()); },
                     [](const Record& record) {
                       if constexpr (requires(Structs value) { value.is_result(); }) {
                         return record.as<Structs>().is_result();
                       } else {
                         return false;
                       }
                     },
                     requires {Structs::kIsOnlyForCsv;
}
}  // namespace fullwarp::report
...
}
;
}

/// What one feature says about its own records. Any function may be null.
struct Provider {
  std::vector<RecordKind> kinds;
  /// Empty ones are dropped.
  std::vector<Section> (*sections)(const Run& run, Detail detail) = nullptr;
  /// Those that follow the findings.
  std::vector<Section> (*closing_sections)(const Run& run, Detail detail) = nullptr;
  /// A few plain sentences that open the report: the main result, and what to change. Empty if the run is
  /// another feature's. Only the first provider that has any is used.
  std::vector<std::string> (*verdict)(const Run& run) = nullptr;
  /// For `compare --saved`.
  std::vector<measure::StoredFigure> (*figures)(const Run& run) = nullptr;
  /// How much of its work a run that was cut short has done; empty if the run is another feature's.
  std::string (*work_done)(const Run& run) = nullptr;
  /// Runs before the secrets of a stored run are hidden, for those that one record repeats from another.
  void (*collect_secrets)(const Run& run, SecretFilter& filter) = nullptr;
};

/// The providers of all the features, in the order of their sections.
struct Catalog {
  std::vector<Provider> providers;

  /// A kind that no provider knows passes, since a later release may have written it.
  void check(const Record& record) const;
  [[nodiscard]] bool is_result(const Record& record) const;
  /// `why_incomplete`, with how far the run got.
  [[nodiscard]] std::optional<std::string> describe_if_incomplete(const Run& run) const;
  /// Null for a kind that no provider knows.
  [[nodiscard]] const RecordKind* find(std::string_view kind) const;
};

}  // namespace fullwarp::report
