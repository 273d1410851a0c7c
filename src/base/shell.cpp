#include "base/shell.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <utility>

#include "base/process.hpp"
#include "base/shell_functions.hpp"
#include "base/shell_syntax.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

bool has_argument(const ShellCommand& command, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(command.call(), [&](std::string_view word) {
    return std::ranges::any_of(starts, [&](std::string_view start) { return word.starts_with(start); });
  });
}

/// Where its reader has gone, it exits with an error of its own, and not by SIGPIPE.
bool reports_a_closed_pipe(const ShellCommand& command) {
  const std::string_view program = command.program();
  return program.starts_with("python") || program.ends_with(".py") ||
         is_among(program, {"pip", "pip3", "uv", "conda", "curl", "node", "xargs"});
}

bool stops_reading_early(const ShellCommand& command) {
  const std::string_view program = command.program();
  const auto quits = [](std::string_view word) {
    return word.substr(0, word.find_last_not_of("'\";}") + 1).ends_with('q') ||
           word.find("exit") != std::string_view::npos;
  };
  return program == "head" ||
         (program == "grep" && has_argument(command, {"-q", "-m", "--quiet", "--max-count"})) ||
         (is_among(program, {"sed", "awk"}) && std::ranges::any_of(command.call(), quits));
}

/// Status 1 says "no match" or "they differ", and 2 is an error.
bool answers_with_status_1(const ShellCommand& command) {
  return is_among(command.program(), {"grep", "egrep", "fgrep", "zgrep", "rg", "pgrep", "diff", "cmp"});
}

bool kills_unknown_processes(const ShellCommand& command) {
  return is_among(command.program(), {"pkill", "killall", "fuser"}) ||
         (is_among(command.program(), {"xargs", "sudo"}) && has_argument(command, {"kill", "pkill"}));
}

bool activates_conda(const ShellCommand& command) {
  return is_among(command.program(), {"conda", "mamba", "micromamba"}) &&
         has_argument(command, {"activate", "deactivate"});
}

/// Sparing these the check lets bash become the line's last command, which saves a process.
bool can_always_be_run(const ShellCommand& command) {
  return command.kind == ShellCommand::Kind::simple && command.substitutions.empty() &&
         is_among(command.program(), {"", "cd", "export", "set", "echo", "ulimit", "source", "."});
}

/// Bash then no longer knows how the earlier background jobs ended.
bool discards_job_statuses(const ShellCommand& command) {
  return command.program() == "disown" ||
         (is_among(command.program(), {"builtin", "command"}) && has_argument(command, {"wait"}));
}

/// For each pipeline, whether its failure leads to an `||`.
std::vector<bool> fallbacks_in(const ShellList& list) {
  std::vector<bool> has_fallback(list.size() + 1);
  for (std::size_t i = list.size(); i-- > 0;) {
    has_fallback[i] = list[i].separator == ShellPipeline::Separator::on_failure ||
                      (list[i].separator == ShellPipeline::Separator::on_success && has_fallback[i + 1]);
  }
  return has_fallback;
}

// NOLINTBEGIN(misc-no-recursion): the parser bounds the nesting
/// Adds calls of `shell_functions` to a line, and removes nothing. Bash's options are not used for this,
/// since they would also change the files that the line sources.
class CheckedLine {
 public:
  CheckedLine(std::string_view line, const ShellList& list) : line_(line) {
    visit(list, {});
    // The line reads statuses itself, or may get 127 for "no job is left".
    has_sequence_ = has_sequence_ && !mentions("$?") && !mentions("wait -n");
    if (additions_.empty() && !has_sequence_) return;
    add_end(list);
    for (const std::size_t position : exits_) additions_.emplace(position, "_fullwarp_");
  }

  [[nodiscard]] bool is_changed() const { return !additions_.empty() || has_conda_; }

  [[nodiscard]] std::string text() const {
    std::string text;
    std::size_t copied = 0;
    for (const auto& [position, addition] : additions_) {
      text.append(line_.substr(copied, position - copied)).append(addition);
      copied = position;
    }
    return text.append(line_.substr(copied));
  }

  [[nodiscard]] std::string functions(BackgroundJobs background) const {
    std::string text(shell_functions::kEnd);
    if (has_sequence_) text += shell_functions::kUnrunnable;
    if (has_conda_) text += shell_functions::kConda;
    if (has_pipeline_) text += shell_functions::kPipeline;
    if (has_background_) text += shell_functions::kBackground;
    if (background == BackgroundJobs::awaited) text.append("_fullwarp_awaiting=").append(kAwaitingShell);
    return text;
  }

 private:
  using Separator = ShellPipeline::Separator;

  /// What the line does with a command's status: it picks a branch by it, or has an `||` for it.
  struct StatusUse {
    bool is_tested = false, has_fallback = false;
  };

  [[nodiscard]] bool mentions(std::string_view text) const {
    return line_.find(text) != std::string_view::npos;
  }

  void add_end(const ShellList& list) {
    if (list.back().separator == Separator::background) {
      additions_.emplace(list.back().separator_end, " _fullwarp_end");
    } else {
      additions_.emplace(list.back().end, "; _fullwarp_end");
    }
  }

  void visit(const ShellList& list, StatusUse outer) {
    const std::vector<bool> has_fallback = fallbacks_in(list);
    for (std::size_t i = 0; i < list.size(); ++i) {
      const ShellPipeline& pipeline = list[i];
      const ShellPipeline* next = i + 1 < list.size() ? &list[i + 1] : nullptr;
      const StatusUse use{outer.is_tested || pipeline.is_negated, outer.has_fallback || has_fallback[i]};
      const bool is_background = pipeline.separator == Separator::background;
      // In a group, `$!` and `%1` would no longer name the pipeline's own processes.
      const bool keeps_its_ids = is_background && pipeline.stages.size() > 1 && may_be_killed(next);
      if (!keeps_its_ids) check_stages(pipeline, use);
      if (reads_a_jobs_status(pipeline, next, use))
        additions_.emplace(pipeline.stages.front().begin, "_fullwarp_handled=1 ");
      for (const ShellCommand& stage : pipeline.stages) visit(stage, use);
      has_sequence_ = has_sequence_ || (next != nullptr && pipeline.separator == Separator::sequence &&
                                        !std::ranges::all_of(pipeline.stages, can_always_be_run));
      if (!is_background || keeps_its_ids) continue;
      has_background_ = true;
      job_starts_.push_back(additions_.emplace(pipeline.separator_end, " _fullwarp_started;"));
    }
  }

  void visit(const ShellCommand& command, StatusUse use) {
    // Another shell that is given the function would lack ours.
    if (command.kind == ShellCommand::Kind::function && (mentions("export -f") || mentions("declare -f")))
      return;
    if (discards_job_statuses(command)) {
      for (const auto start : std::exchange(job_starts_, {})) additions_.erase(start);
    }
    if (command.program() == "wait") ++waits_;
    has_conda_ = has_conda_ || activates_conda(command);
    if (!command.call().empty() && command.call().front() == "exit")
      exits_.push_back(static_cast<std::size_t>(command.call().front().data() - line_.data()));
    has_sequence_ = has_sequence_ || command.kind == ShellCommand::Kind::loop;
    for (const ShellList& list : command.conditions) visit(list, {.is_tested = true});
    for (const ShellList& list : command.substitutions) visit(list, use);
    for (const ShellList& list : command.bodies) {
      const int waits_before = waits_;
      visit(list, use);
      // Without a `wait`, as in `(server &)`, it lets go of its jobs.
      if (command.kind == ShellCommand::Kind::subshell && waits_ > waits_before) add_end(list);
    }
  }

  [[nodiscard]] bool may_be_killed(const ShellPipeline* next) const {
    const bool is_awaited = next != nullptr && next->stages.front().program() == "wait";
    return !is_awaited && (has_kill_ || keeps_an_id_);
  }

  [[nodiscard]] bool reads_a_jobs_status(const ShellPipeline& pipeline, const ShellPipeline* next,
                                         StatusUse use) const {
    const ShellCommand& command = pipeline.stages.front();
    if (command.program() != "wait") return false;
    const std::string_view following =
        next == nullptr ? "" : line_.substr(pipeline.end, next->end - pipeline.end);
    return use.is_tested || use.has_fallback ||
           (command.call().size() > 1 && following.find("$?") != std::string_view::npos);
  }

  void check_stages(const ShellPipeline& pipeline, StatusUse use) {
    const std::vector<ShellCommand>& stages = pipeline.stages;
    const bool is_checked = stages.size() > 1 && !use.is_tested && !checks_its_own_stages_;
    const bool kills = has_background_ && std::ranges::any_of(stages, kills_unknown_processes);
    if (!is_checked && !kills) return;
    additions_.emplace(stages.front().begin, kills ? "{ _fullwarp_killing; " : "{ ");
    std::string kinds;
    for (std::size_t i = 1; is_checked && i < stages.size(); ++i) {
      kinds += answers_with_status_1(stages[i - 1]) ? 'a' : '-';
      if (!reports_a_closed_pipe(stages[i - 1]) || !stops_reading_early(stages[i])) continue;
      // SIGPIPE ends this `cat` only if output was cut off, which tells that error from any other.
      additions_.emplace(stages[i].begin, "command -p cat | ");
      kinds += '-';
    }
    additions_.emplace(pipeline.end,
                       is_checked ? "; _fullwarp_pipeline " + kinds + R"( "${PIPESTATUS[@]}"; })" : "; }");
    has_pipeline_ = has_pipeline_ || is_checked;
  }

  std::string_view line_;
  bool checks_its_own_stages_ = mentions("pipefail") || mentions("PIPESTATUS");
  bool has_kill_ = mentions("kill");
  bool keeps_an_id_ = mentions("$!") && !mentions("wait");
  /// By their position in the line. Those at one position stay in the order in which they were added.
  std::multimap<std::size_t, std::string> additions_;
  std::vector<decltype(additions_)::iterator> job_starts_;
  std::vector<std::size_t> exits_;
  bool has_sequence_ = false, has_pipeline_ = false, has_background_ = false, has_conda_ = false;
  int waits_ = 0;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

const std::string& bash_path() {
  static const std::string path = [] {
    // A job's own PATH must not decide this.
    for (const char* name : {"bash", "/bin/bash"}) {
      if (const auto found = find_program(name)) return std::filesystem::absolute(*found).string();
    }
    throw Unsupported("command lines run in bash, which is neither on PATH nor in /bin. Install bash");
  }();
  return path;
}

std::vector<std::string> shell_words(const std::string& line, BackgroundJobs background) {
  // Without --norc, bash reads ~/.bashrc when it seems to have been started by ssh. The word after the line
  // is `$0`, with which bash starts its messages.
  const ShellSyntax syntax = parse_shell(line);
  if (syntax.status != ShellSyntax::Status::complete)
    return {bash_path(), "--norc", "-o", "pipefail", "-c", "--", line, "bash"};
  const CheckedLine checked(line, syntax.list);
  if (!checked.is_changed()) return {bash_path(), "--norc", "-c", "--", line, "bash"};
  // As an argument, the functions do not shift the line numbers in those messages.
  const std::string script = R"(eval "$1"; shift; )" + checked.text();
  return {bash_path(), "--norc", "-c", "--", script, "bash", checked.functions(background)};
}

}  // namespace fullwarp
