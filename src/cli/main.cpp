#include <filesystem>

#include "cli/command.hpp"
#include "cli/python_handover.hpp"

int main(int argc, char** argv) {
  using namespace fullwarp;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  std::error_code unreadable;
  const std::string self = std::filesystem::read_symlink("/proc/self/exe", unreadable);
  const std::string executable = self.empty() ? argv[0] : self;
  const auto load_peers = [&](Device, int) -> attn::Peers { cli::hand_over_to_python(arguments); };
  return cli::run({{executable}, executable, arguments, load_peers},
                  {cli::kLoadCommand, cli::kProfileCommand, cli::kRunCommand, cli::kJobKeeperCommand,
                   cli::kMpsKeeperCommand, cli::kDemoJobCommand, cli::kSlurmWorkerCommand,
                   cli::kLoadLeaderCommand, cli::kLoadClientCommand});
}
