#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/units.hpp"

namespace fullwarp {

/// Names and values, for an environment. Of two with one name, the later counts.
using Variables = std::vector<std::pair<std::string, std::string>>;

/// Starts a program, looked up on PATH, with empty input. A negative descriptor discards that stream.
/// Throws `Unsupported`. Most callers want a `Supervisor`.
[[nodiscard]] pid_t spawn(const std::vector<std::string>& command, const Variables& variables, int output,
                          int errors);

/// The same, with the child's descriptors listed: ours at `descriptors[n]` becomes its number n, and a
/// negative one is /dev/null. In a session of its own, the terminal's signals do not reach it.
[[nodiscard]] pid_t spawn(const std::vector<std::string>& command, const Variables& variables,
                          const std::vector<int>& descriptors, bool in_own_session);

/// Its path, as PATH or a path of its own gives it.
[[nodiscard]] std::optional<std::string> find_program(const std::string& name);

/// What a short-lived program prints on standard output, up to 1 MiB. Empty if it cannot start, fails, or
/// runs past `limit`.
[[nodiscard]] std::optional<std::string> output_of(const std::vector<std::string>& command, Seconds limit);

/// Becomes `command`, keeping this process's id and open standard streams. It returns only by throwing.
[[noreturn]] void replace_process(const std::vector<std::string>& command);

}  // namespace fullwarp
