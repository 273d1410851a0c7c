// For libFuzzer: see scripts/sanitize.sh. FUZZ_TARGET names the parser, and the last argument is its corpus.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "base/files.hpp"
#include "fullwarp/core/error.hpp"
#include "fuzz/targets.hpp"

namespace {

void (*chosen)(std::string_view) = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter)
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const char* name = std::getenv("FUZZ_TARGET");
  const std::filesystem::path corpus = (*argv)[*argc - 1];
  for (const fullwarp::fuzz::Target& target : fullwarp::fuzz::targets()) {
    if (name == nullptr) std::puts(target.name);
    if (name == nullptr || std::string_view(name) != target.name) continue;
    chosen = target.read;
    for (std::size_t seed = 0; seed < target.seeds.size() && std::filesystem::is_directory(corpus); ++seed)
      fullwarp::write_file(corpus / ("seed-" + std::to_string(seed)), target.seeds[seed]);
  }
  if (chosen == nullptr) std::exit(name == nullptr ? 0 : 2);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    chosen({data, size});
  } catch (const fullwarp::InvalidInput&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
