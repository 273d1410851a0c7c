#include "base/shell_state.hpp"

#include <algorithm>
#include <string>

namespace fullwarp {
namespace {

using ShellWords = std::span<const std::string_view>;

/// `nothing` is also the undoing of what the same line has set up, as in `cd build && make && cd ..`.
enum class LineEffect : std::uint8_t { nothing, state, work };

bool holds(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts,
                             [&](std::string_view part) { return text.find(part) != std::string::npos; });
}

bool is_option(std::string_view word) { return word.starts_with('-'); }

std::string_view first_operand(ShellWords arguments) {
  const auto found = std::ranges::find_if_not(arguments, is_option);
  return found == arguments.end() ? "" : *found;
}

bool assigns_in_arithmetic(std::string_view text) {
  return holds(text, {"++", "--"}) || (holds(text, {"="}) && !holds(text, {"==", "!=", "<=", ">="}));
}

/// Tools that are shell functions, so that they can change the shell.
bool switches_environment(std::string_view program, ShellWords arguments) {
  const std::string_view verb = first_operand(arguments);
  if (is_among(program, {"module", "ml"}))
    return !verb.empty() && !is_among(verb, {"list", "avail", "av", "show", "spider", "whatis", "help"});
  if (is_among(program, {"conda", "mamba", "micromamba", "pyenv", "spack", "nvm", "sdk"})) {
    const bool is_of_env = verb == "env" && arguments.size() > 1;
    return is_among(is_of_env ? arguments[1] : verb,
                    {"activate", "deactivate", "shell", "load", "unload", "use"});
  }
  return is_among(program, {"workon", "activate", "deactivate"});
}

bool is_builtin_that_sets(std::string_view program, ShellWords arguments, bool has_redirection) {
  const std::string_view first = arguments.empty() ? "" : arguments.front();
  // Without an operand these only print.
  if (is_among(program,
               {"export", "declare", "typeset", "readonly", "alias", "ulimit", "umask", "shopt", "trap"}))
    return !first_operand(arguments).empty() && !is_among(first, {"-p", "-q"});
  if (program == "set") return !arguments.empty();
  if (program == "exec") return arguments.empty();
  if (program == "printf") return first == "-v";
  if (is_among(program, {"read", "mapfile", "readarray"})) return has_redirection;
  if (program == ":")
    return std::ranges::any_of(
        arguments, [](std::string_view word) { return holds(word, {"${"}) && holds(word, {"="}); });
  return is_among(program, {"cd", "pushd", "popd", "source", ".", "unset", "unalias", "let", "shift"});
}

bool goes_back(std::string_view program, ShellWords arguments) {
  if (program != "cd") {
    return is_among(program, {"popd", "unset", "deactivate"}) ||
           (program == "set" && !arguments.empty() && arguments.front().starts_with('+')) ||
           is_among(first_operand(arguments), {"deactivate", "unload", "purge"});
  }
  const std::string_view folder = arguments.empty() ? "" : arguments.back();
  return folder == "-" || holds(folder, {"OLDPWD"}) ||
         (folder.starts_with("..") && folder.find_first_not_of("./") == std::string_view::npos);
}

// NOLINTBEGIN(misc-no-recursion): the parser bounds the nesting
LineEffect last_effect(std::span<const ShellPipeline> list);
bool only_sets_up(const ShellList& loop);

/// What `eval "$(conda shell.bash hook)"` runs cannot be seen, but that is how tools set a shell up.
LineEffect effect_of_eval(ShellWords arguments) {
  std::string text;
  for (const std::string_view word : arguments) text.append(word).append(" ");
  std::erase_if(text, [](char letter) { return letter == '"' || letter == '\''; });
  if (text.starts_with("$(") || text.starts_with('`')) return LineEffect::state;
  if (holds(text, {"eval"})) return LineEffect::work;
  return last_effect(parse_shell(text).list) == LineEffect::state ? LineEffect::state : LineEffect::work;
}

LineEffect effect_of_simple(const ShellCommand& command, bool follows_setup) {
  ShellWords call = command.call();
  if (call.empty()) {
    if (command.words.empty()) return LineEffect::work;
    // The `pid=$!` of `train & pid=$!` is for a `wait`, which needs none.
    return holds(command.words.back(), {"$!"}) ? LineEffect::nothing : LineEffect::state;
  }
  if (call.size() > 1 && is_among(call.front(), {"builtin", "command"})) call = call.subspan(1);
  const std::string_view program = call.front().substr(call.front().starts_with('\\') ? 1 : 0);
  const ShellWords arguments = call.subspan(1);
  if (program == "eval") return effect_of_eval(arguments);
  if (is_builtin_that_sets(program, arguments, command.has_redirection) ||
      switches_environment(program, arguments))
    return follows_setup && goes_back(program, arguments) ? LineEffect::nothing : LineEffect::state;
  return is_among(program, {"true", ":"}) && !command.has_redirection ? LineEffect::nothing
                                                                      : LineEffect::work;
}

LineEffect effect_of(const ShellPipeline& pipeline, bool follows_setup) {
  using Kind = ShellCommand::Kind;
  const ShellCommand& command = pipeline.stages.front();
  const auto state_if = [](bool sets) { return sets ? LineEffect::state : LineEffect::work; };
  if (pipeline.stages.size() > 1) return LineEffect::work;
  switch (command.kind) {
    case Kind::simple: return effect_of_simple(command, follows_setup);
    case Kind::function: return LineEffect::state;
    case Kind::arithmetic: return state_if(assigns_in_arithmetic(command.words.front()));
    case Kind::group:
    case Kind::branch:
      return state_if(std::ranges::any_of(
          command.bodies, [](const ShellList& body) { return last_effect(body) == LineEffect::state; }));
    case Kind::loop: return state_if(only_sets_up(command.bodies.front()));
    default: return LineEffect::work;
  }
}

LineEffect last_effect(std::span<const ShellPipeline> list) {
  LineEffect last = LineEffect::nothing;
  bool has_setup = false;
  bool is_fallback = false;
  for (const ShellPipeline& pipeline : list) {
    const LineEffect effect = effect_of(pipeline, has_setup);
    // The `exit` of `cd data || exit` is not what the line is for.
    if (effect == LineEffect::state || (effect == LineEffect::work && !is_fallback)) last = effect;
    has_setup = has_setup || effect == LineEffect::state;
    is_fallback = pipeline.separator == ShellPipeline::Separator::on_failure;
  }
  return last;
}

/// In a loop that also does work, a change such as `i=$((i + 1))` is for the next round.
bool only_sets_up(const ShellList& loop) {
  const auto does_work = [](const ShellPipeline& pipeline) {
    const ShellCommand& command = pipeline.stages.front();
    return effect_of(pipeline, false) == LineEffect::work && command.kind != ShellCommand::Kind::test &&
           !is_among(command.program(), {"[", "test"});
  };
  return last_effect(loop) == LineEffect::state && std::ranges::none_of(loop, does_work);
}
// NOLINTEND(misc-no-recursion)

}  // namespace

bool ends_in_state_change(std::span<const ShellPipeline> list) {
  return last_effect(list) == LineEffect::state;
}

}  // namespace fullwarp
