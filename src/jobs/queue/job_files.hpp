#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/shell_syntax.hpp"
#include "jobs/queue/job.hpp"

// Each reader throws `InvalidInput`, naming the file and the line.
namespace fullwarp::jobs {

inline constexpr std::size_t kMostJobs = 100'000;

/// A list or TOML, whichever the file holds. The path "-" is standard input. With `base`, a TOML job that has
/// no command changes the job of that name there.
[[nodiscard]] Batch read_batch(const std::string& path, const Batch* base = nullptr);

/// `read_batch` in two steps, for a caller that needs the text. `source` is the file's name in messages.
struct BatchFile {
  std::string source, text;
};
[[nodiscard]] BatchFile read_batch_file(const std::string& path);
[[nodiscard]] Batch parse_batch(const BatchFile& file, const Batch* base = nullptr);

[[nodiscard]] Batch parse_job_list(const std::string& bytes, const std::string& source);
[[nodiscard]] Batch parse_job_toml(const std::string& text, const std::string& source,
                                   const Batch* base = nullptr);

/// A line that ends by changing its shell's folder, variables or the like is written for the lines after it,
/// but each job has a shell of its own. This gives that cause with the remedy, or nothing for any other line.
[[nodiscard]] std::optional<std::string> objection_to_state_change(std::string_view line,
                                                                   const ShellList& list);

}  // namespace fullwarp::jobs
