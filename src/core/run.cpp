#include "core/run.hpp"

#include <algorithm>
#include <utility>

#include "core/records/timing.hpp"

namespace fullwarp {

bool Run::has_failure() const {
  return std::ranges::any_of(records, [](const Record& record) {
    records::Text status;
    record.read("status", status);
    return status == records::status::kFail || status == records::status::kError;
  });
}

Recorder::Recorder(const std::vector<std::string>& jsonl_paths) {
  for (const std::string& path : jsonl_paths)
    files_.push_back(path == "-" ? File::standard_output() : File::create(path));
}

void Recorder::add(Record record) {
  run_.records.push_back(std::move(record));
  write(run_.records.back());
}

void Recorder::write(const Record& record) { stream_lines(record.line() + "\n"); }

void Recorder::stream_lines(std::string_view lines) {
  for (File& file : files_) file.write(lines);
}

}  // namespace fullwarp
