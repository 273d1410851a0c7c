#include "core/run.hpp"

#include <algorithm>
#include <utility>

#include "core/records/timing.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {

bool Run::has_failure() const {
  return std::ranges::any_of(records, [](const Record& record) {
    records::Text status;
    record.read("status", status);
    return status == records::status::kFail || status == records::status::kError;
  });
}

Recorder::Recorder(const std::vector<std::string>& jsonl_paths, OnLostFile on_lost_file)
    : on_lost_file_(std::move(on_lost_file)) {
  for (const std::string& path : jsonl_paths)
    outputs_.push_back(
        {path == "-" ? File::standard_output() : File::create(path), on_lost_file_ && path != "-"});
}

void Recorder::add(Record record) {
  run_.records.push_back(std::move(record));
  write(run_.records.back());
}

void Recorder::write(const Record& record) { stream_lines(record.line() + "\n"); }

void Recorder::stream_lines(std::string_view lines) {
  for (auto output = outputs_.begin(); output != outputs_.end();) {
    try {
      output->file.write(lines);
      ++output;
    } catch (const Error& error) {
      if (!output->may_be_lost) throw;
      output = outputs_.erase(output);
      on_lost_file_(error.what());
    }
  }
}

}  // namespace fullwarp
