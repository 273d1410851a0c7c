#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fullwarp {

/// What becomes of the background jobs that still run when a line has come to its end.
enum class BackgroundJobs : std::uint8_t { left, awaited };

/// The name, in /proc/PID/comm, of a shell whose line has ended and which only awaits such jobs.
inline constexpr std::string_view kAwaitingShell = "awaiting-jobs";

/// The program and arguments that run a user's command line in bash. The line also fails where bash would
/// hide a failure: of a pipeline's stage, of a background job, or of a command that cannot be run at all.
/// docs/run.md has the rules. Show users their line, and never these words.
[[nodiscard]] std::vector<std::string> shell_words(const std::string& line,
                                                   BackgroundJobs background = BackgroundJobs::left);

/// Absolute. Both throw `Unsupported` if there is no bash.
[[nodiscard]] const std::string& bash_path();

}  // namespace fullwarp
