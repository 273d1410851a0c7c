#pragma once

#include <string>

namespace fullwarp::compare {

/// Throws `InvalidInput` if the line ends by changing its shell's folder, variables or limits: the user means
/// that for the commands, which have shells of their own. `flag` is the option that gave the line.
void refuse_lost_shell_state(const char* flag, const std::string& line);

}  // namespace fullwarp::compare
