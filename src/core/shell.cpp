#include "core/shell.hpp"

namespace fullwarp {

std::vector<std::string> shell_words(const std::string& line) { return {"bash", "-c", "--", line}; }

}  // namespace fullwarp
