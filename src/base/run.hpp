#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/record_list.hpp"
#include "base/secret_filter.hpp"

namespace fullwarp {

/// The records of one command. The first is its environment.
struct Run {
  /// The file that it was read from, if any.
  std::string source;
  RecordList records;
  /// Its file stops in the middle of a record.
  bool has_cut_line = false;

  template <class Struct, class Visit>
  void for_each(Visit visit) const {
    for (std::size_t i = 0; i < records.size(); ++i) {
      if (records.kind_at(i) == Struct::kKind) visit(records[i].template as<Struct>());
    }
  }

  /// For a kind that may come in millions, use `for_each`.
  template <class Struct>
  [[nodiscard]] std::vector<Struct> all() const {
    std::vector<Struct> found;
    for_each<Struct>([&](Struct value) { found.push_back(std::move(value)); });
    return found;
  }

  template <class Struct>
  [[nodiscard]] std::size_t count() const {
    return records.count(Struct::kKind);
  }

  /// Whether any record's status is "fail" or "error".
  [[nodiscard]] bool has_failure() const;
};

/// Collects a run, and writes each record as it comes so that a crash loses none. Secrets are hidden.
///
/// A file that holds earlier results stays as it is until this run has measured something. Until then the
/// records go to a draft beside it.
class Recorder {
 public:
  using OnLostFile = std::function<void(const std::string& why)>;
  /// Whether a record is worth more than earlier results. Without it, every record is.
  using IsResult = std::function<bool(const Record&)>;

  /// The path "-" is standard output. A write that fails throws; but with `on_lost_file`, a file that fails
  /// is given up, so that a full disk does not end the work. A closed pipe on standard output always does.
  explicit Recorder(const std::vector<std::string>& jsonl_paths = {}, OnLostFile on_lost_file = {},
                    IsResult is_result = {});

  /// Fields to add to the `environment` record when it comes.
  void extend_environment(Record fields) { environment_fields_ = std::move(fields); }

  void add(Record record);

  template <class Struct>
  void add(const Struct& value) {
    add(Record::of(value));
  }

  /// For records that come in great numbers and that no table shows: they go to the files alone.
  template <class Struct>
  void stream(const Struct& value) {
    if (has_files()) write(secrets_.hide(Record::of(value)));
  }

  /// The same, for whole lines that are already JSON.
  void stream_lines(std::string_view lines);

  /// Puts this run in the place of earlier results, as its first measurement does.
  void replace_earlier();
  [[nodiscard]] bool replaces_earlier() const { return replaces_earlier_; }

  /// Finds out whether the disk has taken every record.
  void flush();

  [[nodiscard]] bool has_files() const { return !outputs_.empty(); }
  [[nodiscard]] const Run& run() const { return run_; }

 private:
  /// It has either a file or a replacement.
  struct Output {
    std::optional<File> file;
    std::unique_ptr<ReplacedFile> replacement;
    bool may_be_lost = false;
  };

  void write(const Record& record);
  void for_each_output(const std::function<void(Output&)>& use);

  std::list<Output> outputs_;
  OnLostFile on_lost_file_;
  IsResult is_result_;
  SecretFilter secrets_;
  Record environment_fields_;
  Run run_;
  bool replaces_earlier_ = false;
};

}  // namespace fullwarp
