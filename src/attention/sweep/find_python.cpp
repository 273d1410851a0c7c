#include "attention/sweep/find_python.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <optional>

#include "base/process.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"
#include "measure/build_name.hpp"

namespace fullwarp::attn {
namespace {

// The first argument is where a build tree keeps its package. It replaces the working directory on the module
// path, where any file could be named torch.py.
constexpr std::string_view kSetModulePath =
    "import sys\nsys.path[:1] = [sys.argv.pop(1)] + [p for p in sys.path[:1] if p]\n";

// Looks for PyTorch without importing it, which takes seconds.
constexpr std::string_view kPrintInstalled = R"(
import importlib.util
try:
    from fullwarp._core import build_name
except ImportError:
    build_name = lambda: ""
print(build_name(), "torch" if importlib.util.find_spec("torch") else "", sep="|"))";

std::vector<std::string> python_candidates(const std::filesystem::path& own_folder) {
  if (const char* chosen = std::getenv("FULLWARP_PYTHON"); chosen != nullptr && *chosen != '\0')
    return {chosen};
  // A wheel puts the command beside its environment's Python.
  std::error_code unreadable;
  if (std::filesystem::exists(own_folder / "python3", unreadable)) return {own_folder / "python3", "python3"};
  return {"python3"};
}

/// `installed` is what `kPrintInstalled` printed.
std::optional<std::string> why_unusable(const std::string& python, const std::string& installed) {
  const auto fields = split(split(trim(installed), '\n').back(), '|');
  if (fields.size() != 2)
    return fmt::format("{} does not run. Install Python, or name one in FULLWARP_PYTHON", python);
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
  if (fields[0] != measure::build_name()) {
    return fmt::format("{} has {}, but this is {}. Run `pip install` or `make test` again", python, fields[0],
                       measure::build_name());
  }
  return has_torch ? std::nullopt : std::optional(lacks("PyTorch", "torch"));
}

}  // namespace

std::vector<std::string> python_with_torch(const std::filesystem::path& executable, std::string_view script) {
  const std::filesystem::path own_folder = executable.parent_path();
  std::optional<std::string> first_reason;
  for (const std::string& python : python_candidates(own_folder)) {
    const auto command_for = [&](std::string_view body) -> std::vector<std::string> {
      return {python, "-c", std::string(kSetModulePath).append(body), own_folder / "python"};
    };
    const std::optional<std::string> reason =
        why_unusable(python, output_of(command_for(kPrintInstalled), Seconds(30)).value_or(""));
    if (!reason) return command_for(script);
    if (!first_reason) first_reason = reason;
  }
  throw Unsupported("PyTorch's back ends are not available: " + first_reason.value_or(""));
}

}  // namespace fullwarp::attn
