#include "jobs/queue/job_files.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::jobs {

Batch read_batch(const std::string& path, const Batch* base) {
  return parse_batch(read_batch_file(path), base);
}

BatchFile read_batch_file(const std::string& path) {
  return {path == "-" ? "standard input" : path,
          decode_text(read_file(path == "-" ? "/dev/stdin" : path, 64 * kMiB))};
}

Batch parse_batch(const BatchFile& file, const Batch* base) {
  const auto& [source, text] = file;
  const bool is_toml = to_lower(source).ends_with(".toml") ||
                       std::ranges::any_of(split(text, '\n'), [](std::string_view line) {
                         return trim(line).starts_with("[[job");
                       });
  Batch batch = is_toml ? parse_job_toml(text, source, base) : parse_job_list(text, source);
  if (batch.jobs.empty()) {
    throw InvalidInput(fmt::format("{} has no job. {}", source,
                                   is_toml ? "Start each with [[job]]" : "Write a command on each line"));
  }
  return batch;
}

}  // namespace fullwarp::jobs
