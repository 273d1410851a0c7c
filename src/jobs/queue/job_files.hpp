#pragma once

#include <string>

#include "jobs/queue/job.hpp"

// Each throws `InvalidInput`, naming the file and the line.
namespace fullwarp::jobs {

inline constexpr std::size_t kMostJobs = 100'000;

/// A list or TOML, whichever the file holds. The path "-" is standard input. With `base`, a TOML job that has
/// no command changes the job of that name there.
[[nodiscard]] Batch read_batch(const std::string& path, const Batch* base = nullptr);

/// The two halves of that: the file's name for messages with its text, and what the text says.
struct BatchFile {
  std::string source, text;
};
[[nodiscard]] BatchFile read_batch_file(const std::string& path);
[[nodiscard]] Batch parse_batch(const BatchFile& file, const Batch* base = nullptr);

[[nodiscard]] Batch parse_job_list(const std::string& bytes, const std::string& source);
[[nodiscard]] Batch parse_job_toml(const std::string& text, const std::string& source,
                                   const Batch* base = nullptr);

}  // namespace fullwarp::jobs
