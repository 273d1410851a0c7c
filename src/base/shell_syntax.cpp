#include "base/shell_syntax.hpp"

#include <algorithm>
#include <cctype>
#include <string>
#include <utility>

namespace fullwarp {
namespace {

bool is_shell_assignment(std::string_view word) {
  const auto is_in_name = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  const auto length = static_cast<std::size_t>(std::ranges::find_if_not(word, is_in_name) - word.begin());
  const std::string_view rest = word.substr(length);
  return length > 0 && (rest.starts_with('=') || rest.starts_with("+=") ||
                        (rest.starts_with('[') && rest.find("]=") != std::string_view::npos));
}

// NOLINTBEGIN(misc-no-recursion): `kDeepest` bounds it
/// Follows "Shell Grammar" in bash's manual. At the first fault it skips to the end, which ends every loop.
class ShellParser {
 public:
  explicit ShellParser(std::string_view text) : text_(text) {}

  ShellSyntax parse() && {
    ShellList list = read_list();
    if (!is_over() || !here_documents_.empty()) fail();
    return {status_, status_ == ShellSyntax::Status::complete ? std::move(list) : ShellList()};
  }

 private:
  using Kind = ShellCommand::Kind;
  using Separator = ShellPipeline::Separator;
  static constexpr std::string_view kEndsAWord = " \t\n;&|()<>";
  static constexpr int kDeepest = 64;

  struct HereDocument {
    std::string last_line;
    bool strips_tabs;
  };

  [[nodiscard]] bool is_over() const { return at_ >= text_.size(); }
  [[nodiscard]] std::string_view rest() const { return text_.substr(std::min(at_, text_.size())); }
  [[nodiscard]] bool is_at_any(std::string_view letters) const {
    return !is_over() && letters.find(text_[at_]) != std::string_view::npos;
  }

  void fail() {
    if (status_ == ShellSyntax::Status::complete)
      status_ = is_over() ? ShellSyntax::Status::unfinished : ShellSyntax::Status::unknown;
    at_ = text_.size();
  }

  bool take(std::string_view sign) {
    if (!rest().starts_with(sign)) return false;
    at_ += sign.size();
    return true;
  }

  [[nodiscard]] bool is_at_keyword(std::string_view word) const {
    return rest().starts_with(word) &&
           (rest().size() == word.size() || kEndsAWord.find(rest()[word.size()]) != std::string_view::npos);
  }

  bool take_keyword(std::string_view word) {
    skip_blanks();
    return is_at_keyword(word) && take(word);
  }

  void expect_keyword(std::string_view word) {
    if (!take_keyword(word)) fail();
  }

  void skip_blanks() {
    while (take(" ") || take("\t") || take("\\\n")) {
    }
    if (is_at_any("#")) at_ = std::min(text_.find('\n', at_), text_.size());
  }

  void skip_lines() {
    for (skip_blanks(); take("\n"); skip_blanks()) {
      for (const HereDocument& document : std::exchange(here_documents_, {})) skip_here_document(document);
    }
  }

  void skip_here_document(const HereDocument& document) {
    while (!is_over()) {
      while (document.strips_tabs && take("\t")) {
      }
      const std::string_view line = rest().substr(0, rest().find('\n'));
      at_ += line.size();
      take("\n");
      if (line == document.last_line) return;
    }
    fail();
  }

  void skip_quoted(char closer, bool has_escapes) {
    while (!is_over() && text_[at_] != closer) at_ += has_escapes && text_[at_] == '\\' ? 2 : 1;
    if (!take({&closer, 1})) fail();
  }

  /// Up to and over `closer`, with all that is nested.
  void skip_enclosed(char closer, ShellCommand& command) {
    if (++depth_ > kDeepest) fail();
    while (!is_over() && text_[at_] != closer) {
      if (closer == ')' && take("(")) {
        skip_enclosed(')', command);
      } else {
        skip_piece(command, closer == '"');
      }
    }
    if (!take({&closer, 1})) fail();
    --depth_;
  }

  ShellList read_until_parenthesis() {
    ShellList list = read_list();
    if (!take(")")) fail();
    return list;
  }

  /// A character, or all of a quotation or an expansion.
  void skip_piece(ShellCommand& command, bool is_in_quotes) {
    if (rest().starts_with("$((")) {
      take("$(");
      skip_enclosed(')', command);
    } else if (take("$(")) {
      command.substitutions.push_back(read_until_parenthesis());
    } else if (take("${")) {
      skip_enclosed('}', command);
    } else if (take("`")) {
      skip_quoted('`', true);
    } else if (take("\"")) {
      skip_enclosed('"', command);
    } else if (!is_in_quotes && (is_at_any("'") || rest().starts_with("$'"))) {
      const bool has_escapes = take("$");
      take("'");
      skip_quoted('\'', has_escapes);
    } else if (!take("$$")) {
      at_ = std::min(at_ + (is_at_any("\\") ? 2 : 1), text_.size());
    }
  }

  /// Empty at an operator.
  std::string_view read_word(ShellCommand& command) {
    skip_blanks();
    const std::size_t begin = at_;
    while (!is_over()) {
      if (take("<(") || take(">(")) {
        static_cast<void>(read_until_parenthesis());
      } else if (at_ > begin && text_[at_ - 1] == '=' && take("(")) {
        skip_enclosed(')', command);
      } else if (is_at_any(kEndsAWord)) {
        break;
      } else {
        skip_piece(command, false);
      }
    }
    if (at_ > begin) word_end_ = at_;
    return text_.substr(begin, at_ - begin);
  }

  bool read_redirection(ShellCommand& command) {
    skip_blanks();
    const std::size_t begin = at_;
    while (is_at_any("0123456789")) ++at_;
    for (const std::string_view sign :
         {"<<<", "<<-", "<<", "&>>", "&>", ">>", ">|", ">&", "<&", "<>", "<", ">"}) {
      const bool takes_no_number = sign.starts_with('&') && at_ > begin;
      if (rest().starts_with("<(") || rest().starts_with(">(") || takes_no_number || !take(sign)) continue;
      std::string target(read_word(command));
      if (target.empty()) fail();
      std::erase_if(target, [](char letter) { return letter == '\'' || letter == '"' || letter == '\\'; });
      if (sign == "<<" || sign == "<<-") here_documents_.push_back({target, sign == "<<-"});
      command.has_redirection = true;
      return true;
    }
    at_ = begin;
    return false;
  }

  void read_if(ShellCommand& command) {
    for (bool has_more = true; has_more; has_more = take_keyword("elif")) {
      command.conditions.push_back(read_list());
      expect_keyword("then");
      command.bodies.push_back(read_list());
    }
    if (take_keyword("else")) command.bodies.push_back(read_list());
    expect_keyword("fi");
  }

  void read_case(ShellCommand& command) {
    read_word(command);
    skip_lines();
    expect_keyword("in");
    for (skip_lines(); !is_over() && !is_at_keyword("esac"); skip_lines()) {
      take("(");
      while (!read_word(command).empty() || take("|")) {
      }
      if (!take(")")) fail();
      command.bodies.push_back(read_list());
      if (!take(";;&") && !take(";;") && !take(";&")) break;
    }
    expect_keyword("esac");
  }

  void read_head_of_for(ShellCommand& command) {
    skip_blanks();
    if (take("(")) {
      skip_enclosed(')', command);
    } else {
      read_word(command);
      skip_lines();
      for (bool has_more = take_keyword("in"); has_more;) has_more = !read_word(command).empty();
    }
    skip_blanks();
    take(";");
    skip_lines();
  }

  void read_loop_body(ShellCommand& command) {
    expect_keyword("do");
    command.bodies.push_back(read_list());
    expect_keyword("done");
  }

  void read_test(ShellCommand& command) {
    while (!is_over() && !take_keyword("]]")) {
      if (read_word(command).empty() && !is_over()) ++at_;
      if (is_over()) fail();
    }
  }

  /// Its kind is `simple`, with nothing read, if no compound command starts here.
  Kind read_compound(ShellCommand& command) {
    if (rest().starts_with("((") && take("(")) {
      skip_enclosed(')', command);
      command.words.push_back(text_.substr(command.begin, at_ - command.begin));
      return Kind::arithmetic;
    }
    if (take("(")) {
      command.bodies.push_back(read_until_parenthesis());
      return Kind::subshell;
    }
    if (take_keyword("{")) {
      command.bodies.push_back(read_list());
      expect_keyword("}");
      return Kind::group;
    }
    if (take_keyword("[[")) {
      read_test(command);
      return Kind::test;
    }
    if (take_keyword("if")) {
      read_if(command);
      return Kind::branch;
    }
    if (take_keyword("case")) {
      read_case(command);
      return Kind::branch;
    }
    if (take_keyword("while") || take_keyword("until")) {
      command.conditions.push_back(read_list());
    } else if (take_keyword("for") || take_keyword("select")) {
      read_head_of_for(command);
    } else {
      return Kind::simple;
    }
    read_loop_body(command);
    return Kind::loop;
  }

  /// After its name.
  void read_function(ShellCommand& command) {
    skip_blanks();
    if (take("(")) {
      skip_blanks();
      if (!take(")")) fail();
    }
    skip_lines();
    ShellCommand body{.begin = at_};
    body.kind = read_compound(body);
    if (body.kind == Kind::simple) fail();
    command.kind = Kind::function;
    command.bodies.emplace_back().emplace_back().stages.push_back(std::move(body));
  }

  void read_simple(ShellCommand& command) {
    while (!is_over()) {
      if (read_redirection(command)) continue;
      const std::string_view word = read_word(command);
      if (word.empty()) break;
      command.words.push_back(word);
    }
    if (command.words.empty() && !command.has_redirection) fail();
    if (command.words.size() == 1 && is_at_any("(")) read_function(command);
  }

  ShellCommand read_command() {
    skip_blanks();
    ShellCommand command{.begin = at_};
    if (take_keyword("function")) {
      read_word(command);
      read_function(command);
    } else {
      command.kind = read_compound(command);
    }
    if (command.kind == Kind::simple) read_simple(command);
    if (command.kind != Kind::simple) word_end_ = at_;
    while (read_redirection(command)) {
    }
    return command;
  }

  ShellPipeline read_pipeline() {
    ShellPipeline pipeline;
    for (bool has_prefix = true; has_prefix;) {
      if (take_keyword("!")) {
        pipeline.is_negated = true;
      } else if (take_keyword("time")) {
        take_keyword("-p");
      } else {
        has_prefix = false;
      }
    }
    pipeline.stages.push_back(read_command());
    while (!rest().starts_with("||") && (take("|&") || take("|"))) {
      skip_lines();
      pipeline.stages.push_back(read_command());
    }
    pipeline.end = word_end_;
    return pipeline;
  }

  [[nodiscard]] bool is_at_end_of_list() const {
    const std::initializer_list<std::string_view> closers{"}",  "then", "elif", "else",
                                                          "fi", "do",   "done", "esac"};
    return is_over() || is_at_any(");") ||
           std::ranges::any_of(closers, [&](std::string_view word) { return is_at_keyword(word); });
  }

  ShellList read_list() {
    if (++depth_ > kDeepest) fail();
    ShellList list;
    for (skip_lines(); !is_at_end_of_list(); skip_lines()) {
      ShellPipeline& pipeline = list.emplace_back(read_pipeline());
      if (take("&&")) {
        pipeline.separator = Separator::on_success;
      } else if (take("||")) {
        pipeline.separator = Separator::on_failure;
      } else if (take("&")) {
        pipeline.separator = Separator::background;
      } else if (rest().starts_with(";;") || rest().starts_with(";&") || (!take(";") && !is_at_any("\n"))) {
        break;
      }
      pipeline.separator_end = at_;
    }
    const Separator last = list.empty() ? Separator::sequence : list.back().separator;
    if (last == Separator::on_success || last == Separator::on_failure) fail();
    --depth_;
    return list;
  }

  std::string_view text_;
  /// The next character, and the end of the last word or compound command.
  std::size_t at_ = 0, word_end_ = 0;
  int depth_ = 0;
  /// Those whose text starts on the next line.
  std::vector<HereDocument> here_documents_;
  ShellSyntax::Status status_ = ShellSyntax::Status::complete;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

std::span<const std::string_view> ShellCommand::call() const {
  if (kind != Kind::simple) return {};
  return {std::ranges::find_if_not(words, is_shell_assignment), words.end()};
}

std::string_view ShellCommand::program() const {
  return call().empty() ? "" : call().front().substr(call().front().rfind('/') + 1);
}

ShellSyntax parse_shell(std::string_view text) { return ShellParser(text).parse(); }

}  // namespace fullwarp
