#include "cli/command.hpp"
#include "cli/python_handover.hpp"

int main(int argc, char** argv) {
  using namespace fullwarp;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  return cli::run({arguments, [&](Device, int) -> attn::Peers { cli::hand_over_to_python(arguments); }});
}
