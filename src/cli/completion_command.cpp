#include <memory>

#include "base/files.hpp"
#include "cli/completions/scripts.hpp"
#include "cli/features.hpp"

namespace fullwarp::cli {

using namespace command;

namespace {

Action declare_completion(Flags flags) {
  const auto script = std::make_shared<std::string_view>();
  const auto add = [&](const std::string& shell, const std::string& example, std::string_view text) {
    static_cast<void>(flags.subcommand(shell, "For " + shell, example, [=] { *script = text; }));
  };
  add("bash", "source <(fullwarp completion bash)", completions::bash());
  add("zsh", "source <(fullwarp completion zsh)", completions::zsh());
  add("fish", "fullwarp completion fish | source", completions::fish());
  return [script](const Invocation&) {
    write_file("-", *script);
    return kDone;
  };
}

}  // namespace

const Command kCompletionCommand{"completion",
                                 "Print the script with which a shell completes our commands and flags",
                                 "source <(fullwarp completion bash)", declare_completion};

}  // namespace fullwarp::cli
