#include "base/run.hpp"

#include <utility>

#include "base/output_path.hpp"
#include "base/record_fields.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {

bool Run::has_failure() const {
  for (std::size_t i = 0; i < records.size(); ++i) {
    records::Text status;
    records[i].read("status", status);
    if (status == records::status::kFail || status == records::status::kError) return true;
  }
  return false;
}

Recorder::Recorder(const std::vector<std::string>& jsonl_paths, OnLostFile on_lost_file, IsResult is_result)
    : on_lost_file_(std::move(on_lost_file)), is_result_(std::move(is_result)) {
  for (const std::string& path : jsonl_paths) {
    Output& output = outputs_.emplace_back();
    output.may_be_lost = on_lost_file_ && path != "-";
    if (holds_data(path)) {
      output.replacement = std::make_unique<ReplacedFile>(path);
    } else {
      output.file.emplace(path == "-" ? File::standard_output() : File::create(path));
    }
  }
}

void Recorder::add(Record record) {
  if (record.kind() == records::kEnvironmentKind) record.update(environment_fields_);
  record = secrets_.hide(std::move(record));
  run_.records.push_back(record);
  write(record);
}

void Recorder::write(const Record& record) {
  if (has_files()) stream_lines(record.line() + "\n");
  if (!replaces_earlier_ && (!is_result_ || is_result_(record))) replace_earlier();
}

void Recorder::stream_lines(std::string_view lines) {
  for_each_output(
      [&](Output& output) { output.file ? output.file->write(lines) : output.replacement->write(lines); });
}

void Recorder::replace_earlier() {
  replaces_earlier_ = true;
  for_each_output([](Output& output) {
    if (output.replacement) output.replacement->commit();
  });
}

void Recorder::flush() {
  for_each_output([&](Output& output) {
    if (output.file) output.file->flush_to_disk();
    if (output.replacement && replaces_earlier_) output.replacement->commit();
  });
}

void Recorder::for_each_output(const std::function<void(Output&)>& use) {
  for (auto output = outputs_.begin(); output != outputs_.end();) {
    try {
      use(*output);
      ++output;
    } catch (const Error& error) {
      if (!output->may_be_lost) throw;
      // Nothing may follow a gap, least of all an `end` record.
      output = outputs_.erase(output);
      on_lost_file_(error.what());
    }
  }
}

}  // namespace fullwarp
