#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "gpu_simulator/global_memory.hpp"
#include "gpu_simulator/statement.hpp"

namespace fullwarp::simulator {
namespace {

using Text = std::string_view;
constexpr Text kBlanks = " \t\r\n";
constexpr std::size_t kNowhere = Text::npos;

std::vector<Text> tokens_of(Text text, Text separators) {
  std::vector<Text> tokens;
  for (std::size_t at = text.find_first_not_of(separators); at != kNowhere;) {
    const std::size_t end = text.find_first_of(separators, at);
    tokens.push_back(text.substr(at, end - at));
    at = text.find_first_not_of(separators, end);
  }
  return tokens;
}

/// Splits at the commas outside brackets.
std::vector<Text> operands_of(Text text) {
  std::vector<Text> operands;
  int depth = 0;
  std::size_t start = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '{' || text[at] == '[') ++depth;
    if (text[at] == '}' || text[at] == ']') --depth;
    if (text[at] != ',' || depth > 0) continue;
    operands.push_back(text.substr(start, at - start));
    start = at + 1;
  }
  if (text.find_first_not_of(kBlanks, start) != kNowhere) operands.push_back(text.substr(start));
  return operands;
}

std::uint64_t number_in(Text text) {
  const bool float_bits = text.starts_with("0f") || text.starts_with("0d");
  if (!float_bits && text.find('.') != kNowhere) throw Fault("unknown form of a number");
  return std::stoull(std::string(text.substr(float_bits ? 2 : 0)), nullptr, float_bits ? 16 : 0);
}

/// Such as `.shared .align 8 .b8 name[64]`.
struct Variable {
  explicit Variable(Text text) {
    const std::vector<Text> tokens = tokens_of(text.substr(0, text.find_first_of("[=")), " \t\n;");
    name = tokens.back();
    for (std::size_t i = 0; i + 1 < tokens.size(); ++i) {
      if (tokens[i] == ".align" && element == 0) alignment = number_in(tokens[i + 1]);
      if (const std::size_t digits = tokens[i].find_first_of("1368"); tokens[i][0] == '.' && digits == 2)
        element = number_in(tokens[i].substr(digits)) / 8;
    }
    const std::size_t bracket = text.find('[');
    bytes = element;
    if (bracket != kNowhere) bytes *= text[bracket + 1] == ']' ? 0 : number_in(text.substr(bracket + 1, 20));
  }

  /// Puts it after the `used` bytes of its space, and returns its address.
  std::size_t place(std::size_t& used) const {
    const std::size_t step = std::max(alignment, element);
    const std::size_t address = (used + step - 1) / step * step;
    used = address + bytes;
    return address;
  }

  Text name;
  std::size_t element = 0;
  std::size_t alignment = 1;
  std::size_t bytes = 0;
};

class Parser {
 public:
  Parser(Text ptx, const std::string& name) : ptx_(ptx) {
    kernel_.name = name;
    for (const Text special : kSpecialRegisters) {
      scopes_[0].is_wide[special] = false;
      register_named(special, 0);
    }
    for (const Text unused : {"%tid.y", "%tid.z", "%ctaid.y", "%ctaid.z"}) symbols_[unused] = 0;
    for (const Text unused : {"%ntid.y", "%ntid.z", "%nctaid.y", "%nctaid.z"}) symbols_[unused] = 1;
    // Time stands still, so that the simulator reports a deadlock before a kernel's own time limit does.
    for (const Text timer : {"%globaltimer", "%globaltimer_lo", "%globaltimer_hi"}) symbols_[timer] = 0;
    symbols_["WARP_SZ"] = kLanes;
    scopes_[0].is_wide["_"] = true;
  }

  Kernel parse() {
    const std::size_t entry = ptx_.find(".entry " + kernel_.name + "(");
    if (entry == kNowhere) throw Fault(fmt::format("the PTX has no kernel {}", kernel_.name));
    const std::size_t body = ptx_.find('{', entry);
    read_header(ptx_.substr(entry, body - entry));
    const std::size_t end = read_body(body);
    read_module_variables(ptx_.substr(0, entry), ptx_.substr(body, end - body));
    for (std::size_t i = 0; i < kernel_.code.size(); ++i) {
      Instruction& instruction = kernel_.code[i];
      try {
        decode_instruction(instruction, scope_of_instruction_[i]);
      } catch (const Fault& fault) {
        throw Fault(fmt::format("{} at PTX line {}: {}", fault.what(), instruction.line, instruction.text));
      }
    }
    return std::move(kernel_);
  }

 private:
  struct Scope {
    int parent = -1;
    int depth = 0;
    /// The registers that it declares. `%r<9>` is entered as `%r`.
    std::map<Text, bool> is_wide;
    std::map<Text, std::size_t> labels;
  };

  void read_header(Text header) {
    const std::size_t open = header.find('(') + 1;
    for (const Text text : operands_of(header.substr(open, header.find(')') - open))) {
      const Variable parameter(text);
      const std::size_t offset = symbols_[parameter.name] = parameter.place(kernel_.parameter_bytes);
      kernel_.parameters.push_back({offset, parameter.bytes});
    }
    if (const std::size_t limit = header.find(".maxntid"); limit != kNowhere)
      kernel_.max_threads = static_cast<int>(number_in(tokens_of(header.substr(limit), " ,\n").at(1)));
  }

  /// Collects the declarations, labels and instructions, and returns where the body ends.
  std::size_t read_body(std::size_t at) {
    int scope = 0;
    int line = 1;
    std::size_t counted = 0;
    do {
      at = ptx_.find_first_not_of(kBlanks, at);
      const Text rest = ptx_.substr(at);
      const Text word = rest.substr(0, rest.find_first_of(" \t\n;"));
      line += static_cast<int>(std::count(ptx_.begin() + counted, ptx_.begin() + at, '\n'));
      counted = at;
      if (rest[0] == '{') {
        scopes_.push_back({.parent = scope, .depth = scopes_[scope].depth + 1});
        scope = static_cast<int>(scopes_.size()) - 1;
      } else if (rest[0] == '}') {
        scope = scopes_[scope].parent;
      } else if (rest.starts_with("//") || word == ".loc") {
        at = ptx_.find('\n', at);
      } else if (word.ends_with(':')) {
        scopes_[scope].labels[word.substr(0, word.size() - 1)] = kernel_.code.size();
        at += word.size() - 1;
      } else {
        const Text text = rest.substr(0, rest.find(';'));
        read_statement(text, line, scope);
        at += text.size();
      }
      ++at;
    } while (scope > 0);
    read_statement("ret", line, 0);
    return at;
  }

  void read_statement(Text text, int line, int scope) {
    if (text.starts_with(".reg")) {
      const std::vector<Text> tokens = tokens_of(text, " \t,");
      const std::size_t first_name = tokens[0] == ".reg" ? 2 : 1;
      for (std::size_t i = first_name; i < tokens.size(); ++i)
        scopes_[scope].is_wide[tokens[i].substr(0, tokens[i].find('<'))] =
            tokens[first_name - 1].ends_with("64");
    } else if (text.starts_with(".shared") || text.starts_with(".local")) {
      const Variable variable(text);
      symbols_[variable.name] =
          variable.place(text.starts_with(".local") ? kernel_.local_bytes : kernel_.dynamic_shared_start);
    } else if (!text.starts_with(".pragma")) {
      kernel_.code.push_back({.line = line, .text = text});
      scope_of_instruction_.push_back(scope);
    }
  }

  void read_module_variables(Text before, Text body) {
    std::vector<Variable> dynamic;
    for (const Text line : tokens_of(before, "\n")) {
      const bool shared = line.find(".shared .") != kNowhere;
      if (line[0] != '.' ||
          (!shared && line.find(".global .") == kNowhere && line.find(".const .") == kNowhere))
        continue;
      const Variable variable(line);
      if (symbols_.contains(variable.name) || body.find(variable.name) == kNowhere) continue;
      if (line.starts_with(".extern")) {
        dynamic.push_back(variable);
      } else {
        symbols_[variable.name] =
            shared ? variable.place(kernel_.dynamic_shared_start) : make_global(variable, line);
      }
    }
    for (const Variable& variable : dynamic) variable.place(kernel_.dynamic_shared_start);
    for (const Variable& variable : dynamic) symbols_[variable.name] = kernel_.dynamic_shared_start;
  }

  /// Each kernel gets its own copy, which is enough for tables of constants.
  static std::uint64_t make_global(const Variable& variable, Text line) {
    std::byte* const memory = global_memory().allocate(variable.bytes);
    std::memset(memory, 0, variable.bytes);
    std::byte* next = memory;
    for (const Text text : tokens_of(line.substr(std::min(line.find('='), line.size())), "= {},;")) {
      const std::uint64_t value = number_in(text);
      std::memcpy(next, &value, variable.element);
      next += variable.element;
    }
    return reinterpret_cast<std::uint64_t>(memory);
  }

  void decode_instruction(Instruction& instruction, int scope) {
    Text rest = instruction.text;
    const auto take_word = [&] {
      rest.remove_prefix(rest.find_first_not_of(kBlanks));
      const Text word = rest.substr(0, rest.find_first_of(kBlanks));
      rest.remove_prefix(word.size());
      return word;
    };
    if (rest[0] == '@') instruction.guard = operand(take_word().substr(1), scope);
    const Text opcode = take_word();
    Statement statement{.all_lanes = constant(kAllLanes)};
    for (const Text text : operands_of(rest)) {
      std::vector<Operand>& group = statement.groups.emplace_back();
      for (const Text token : tokens_of(text, " \t\n{}[],|+")) {
        if (group.size() == 1 && text.find('+') != kNowhere && group[0].displacement == 0 &&
            is_number(token)) {
          group[0].displacement = static_cast<std::int64_t>(number_in(token));
        } else {
          group.push_back(operand(token, scope));
        }
      }
    }
    instruction.run = decode(opcode, statement);
    instruction.members = statement.members;
  }

  static bool is_number(Text token) { return token[0] == '-' || (token[0] >= '0' && token[0] <= '9'); }

  Operand operand(Text token, int scope) {
    if (is_number(token)) return constant(number_in(token));
    if (const auto symbol = symbols_.find(token); symbol != symbols_.end()) return constant(symbol->second);
    for (int outer = scope; outer >= 0; outer = scopes_[outer].parent) {
      const auto& labels = scopes_[outer].labels;
      if (const auto label = labels.find(token); label != labels.end()) return constant(label->second);
    }
    Operand found = register_named(token.substr(token[0] == '!' ? 1 : 0), scope);
    found.negated = token[0] == '!';
    return found;
  }

  /// An inner scope may hide a register, as `__syncthreads_or` does with %p1.
  Operand register_named(Text name, int scope) {
    for (; scope >= 0; scope = scopes_[scope].parent) {
      const auto& is_wide = scopes_[scope].is_wide;
      auto declared = is_wide.find(name);
      if (declared == is_wide.end())
        declared = is_wide.find(name.substr(0, name.find_last_not_of("0123456789") + 1));
      if (declared == is_wide.end()) continue;
      const bool wide = declared->second;
      const auto [place, is_new] =
          slots_[{scopes_[scope].depth, wide}].try_emplace(name, kernel_.register_slots);
      if (is_new) kernel_.register_slots += wide ? 2 : 1;
      return {.slot = place->second, .wide = wide};
    }
    throw Fault(fmt::format("unknown name {}", name));
  }

  Operand constant(std::uint64_t value) {
    const auto [place, is_new] = constant_slots_.try_emplace(value, kernel_.constants.size());
    if (is_new) {
      kernel_.constants.emplace_back().fill(static_cast<std::uint32_t>(value));
      kernel_.constants.emplace_back().fill(static_cast<std::uint32_t>(value >> 32));
    }
    return {.slot = place->second, .constant = true, .wide = true, .value = value};
  }

  Text ptx_;
  Kernel kernel_;
  /// The first encloses the kernel.
  std::vector<Scope> scopes_{1};
  std::vector<int> scope_of_instruction_;
  std::unordered_map<Text, std::uint64_t> symbols_;
  /// By depth and width: the thousands of scopes of inline assembly share their registers.
  std::map<std::pair<int, bool>, std::unordered_map<Text, std::uint32_t>> slots_;
  std::unordered_map<std::uint64_t, std::uint32_t> constant_slots_;
};

}  // namespace

Kernel parse_kernel(std::string_view ptx, const std::string& name) { return Parser(ptx, name).parse(); }

}  // namespace fullwarp::simulator
