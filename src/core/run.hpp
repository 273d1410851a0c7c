#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "core/files.hpp"
#include "core/record.hpp"

namespace fullwarp {

/// The records of one command. The first is its environment.
struct Run {
  /// The file that it was read from, if any.
  std::string source;
  std::vector<Record> records;

  template <class Struct>
  [[nodiscard]] std::vector<Struct> all() const {
    std::vector<Struct> found;
    for (const Record& record : records) {
      if (record.kind() == Struct::kKind) found.push_back(record.as<Struct>());
    }
    return found;
  }

  /// Whether any record's status is "fail" or "error".
  [[nodiscard]] bool has_failure() const;
};

/// Collects a run, and writes each record as it comes so that a crash loses none.
class Recorder {
 public:
  using OnLostFile = std::function<void(const std::string& why)>;

  /// The path "-" is standard output. A write that fails throws; but with `on_lost_file`, a file that fails
  /// is given up, so that a full disk does not end the work. A closed pipe on standard output always does.
  explicit Recorder(const std::vector<std::string>& jsonl_paths = {}, OnLostFile on_lost_file = {});

  void add(Record record);

  template <class Struct>
  void add(const Struct& value) {
    add(Record::of(value));
  }

  /// For records that come in great numbers and that no table shows: they go to the files alone.
  template <class Struct>
  void stream(const Struct& value) {
    if (has_files()) write(Record::of(value));
  }

  /// The same, for whole lines that are already JSON.
  void stream_lines(std::string_view lines);

  [[nodiscard]] bool has_files() const { return !outputs_.empty(); }
  [[nodiscard]] const Run& run() const { return run_; }

 private:
  void write(const Record& record);

  struct Output {
    File file;
    bool may_be_lost;
  };

  std::list<Output> outputs_;
  OnLostFile on_lost_file_;
  Run run_;
};

}  // namespace fullwarp
