#include "cli/python_handover.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>

#include "cli/command.hpp"
#include "core/process.hpp"
#include "core/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::cli {
namespace {

namespace fs = std::filesystem;

// The first argument replaces the working directory on the module path, where anything could lie. It is
// where a build tree keeps its package.
constexpr const char* kSetPath =
    "import sys\nsys.path[:1] = [sys.argv.pop(1)] + [p for p in sys.path[:1] if p]\n";

// Looks for PyTorch without importing it, which takes seconds.
constexpr const char* kInspect = R"(
import importlib.util
try:
    from fullwarp._core import build_name
except ImportError:
    build_name = lambda: ""
print(build_name(), "torch" if importlib.util.find_spec("torch") else "", sep="|"))";

constexpr const char* kRun = "from fullwarp.__main__ import main\nmain()";

std::vector<std::string> interpreters(const fs::path& own_folder) {
  if (const char* chosen = std::getenv("FULLWARP_PYTHON"); chosen != nullptr && *chosen != '\0')
    return {chosen};
  // A wheel puts the command beside its environment's Python.
  std::error_code unreadable;
  if (fs::exists(own_folder / "python3", unreadable)) return {own_folder / "python3", "python3"};
  return {"python3"};
}

/// Empty if nothing is missing.
std::string what_is_missing(const std::string& python, const std::optional<std::string>& inspection) {
  const std::string text = inspection.value_or("");
  const auto fields = split(split(trim(text), '\n').back(), '|');
  if (fields.size() != 2) {
    return fmt::format("{} does not run. Install Python, or name one in FULLWARP_PYTHON", python);
  }
  const bool has_torch = !fields[1].empty();
  // Debian's and Ubuntu's own Python refuse pip, hence the virtual environment.
  const auto lacks = [&](std::string_view what, std::string_view requirements) {
    return fmt::format(
        "{} lacks {}. In a virtual environment, run `pip install {}`; then activate it, or name its Python "
        "in FULLWARP_PYTHON",
        python, what, requirements);
  };
  if (fields[0].empty()) {
    return has_torch ? lacks("the fullwarp package", "CHECKOUT")
                     : lacks("the fullwarp package and PyTorch", "CHECKOUT torch");
  }
  if (fields[0] != build_name()) {
    return fmt::format("{} has {}, but this is {}. Run `pip install` or `make test` again", python, fields[0],
                       build_name());
  }
  return has_torch ? "" : lacks("PyTorch", "torch");
}

}  // namespace

void hand_over_to_python(const std::vector<std::string>& arguments) {
  std::error_code unreadable;
  const fs::path executable = fs::read_symlink("/proc/self/exe", unreadable);
  const fs::path own_folder = executable.parent_path();
  const auto script = [&](const std::string& python, const char* body) {
    return std::vector<std::string>{python, "-c", std::string(kSetPath) + body, own_folder / "python"};
  };

  std::string first_complaint;
  for (const std::string& python : interpreters(own_folder)) {
    const std::string missing = what_is_missing(python, output_of(script(python, kInspect), Seconds(30)));
    if (missing.empty()) {
      std::vector<std::string> command = script(python, kRun);
      command.insert(command.end(), arguments.begin(), arguments.end());
      ::setenv("FULLWARP_EXECUTABLE", executable.c_str(), 1);
      replace_process(command);
    }
    if (first_complaint.empty()) first_complaint = missing;
  }
  throw Unsupported("PyTorch's back ends are not available: " + first_complaint);
}

}  // namespace fullwarp::cli
