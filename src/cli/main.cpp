#include <filesystem>

#include "cli/dispatch.hpp"
#include "cli/features.hpp"

int main(int argc, char** argv) {
  using namespace fullwarp;
  std::error_code unreadable;
  const std::string self = std::filesystem::read_symlink("/proc/self/exe", unreadable);
  const std::vector<command::Feature> features = cli::features();
  std::vector<command::Command> commands;
  for (const command::Feature& feature : features)
    commands.insert(commands.end(), feature.commands.begin(), feature.commands.end());
  return cli::dispatch({self.empty() ? argv[0] : self, {argv + 1, argv + argc}, cli::catalog_of(features)},
                       commands);
}
