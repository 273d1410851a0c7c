#include "gpu_simulator/statement.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace fullwarp::simulator {
namespace {

const InstructionSet& all_instructions() {
  static const InstructionSet all = [] {
    InstructionSet merged;
    for (const auto part :
         {integer_instructions, float_instructions, memory_instructions, control_instructions,
          barrier_instructions, copy_instructions, matrix_instructions})
      merged.merge(part());
    return merged;
  }();
  return all;
}

/// Finds the longest known start of the opcode, and leaves the rest in `modifiers`.
Decoder find_decoder(std::string_view opcode, std::vector<std::string_view>& modifiers) {
  const InstructionSet& known = all_instructions();
  while (!known.contains(opcode)) {
    const std::size_t dot = opcode.rfind('.');
    if (dot == std::string_view::npos) break;
    modifiers.insert(modifiers.begin(), opcode.substr(dot + 1));
    opcode = opcode.substr(0, dot);
  }
  if (!modifiers.empty()) {
    if (const auto typed = known.find(fmt::format("{}.{}", opcode, modifiers.back())); typed != known.end()) {
      modifiers.pop_back();
      return typed->second;
    }
  }
  const auto found = known.find(opcode);
  if (found == known.end()) throw Fault("unknown instruction");
  return found->second;
}

}  // namespace

bool Statement::take(std::string_view modifier) { return !take_one_of({modifier}).empty(); }

std::string_view Statement::take_one_of(Names names) {
  const auto found = std::ranges::find_first_of(modifiers, names);
  if (found == modifiers.end()) return {};
  const std::string_view taken = *found;
  modifiers.erase(found);
  return taken;
}

void Statement::ignore(Names names) {
  for (const std::string_view name : names) take(name);
}

void Statement::ignore_memory_hints() {
  ignore({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc", "cta", "cluster", "gpu",
          "sys",  "nc",       "ca",      "cg",      "cs",      "lu",      "cv", "wb",  "wt",      "L2"});
  std::erase_if(modifiers, [](auto name) { return name.starts_with("L1::") || name.starts_with("L2::"); });
}

Type Statement::take_type() {
  const std::string_view name = take_one_of({"pred", "b8", "b16", "b32", "b64", "u8", "u16", "u32", "u64",
                                             "s8", "s16", "s32", "s64", "f32", "f64"});
  require_form(!name.empty());
  if (name == "pred") return {.bits = 1};
  return {.bits = std::stoi(std::string(name.substr(1))),
          .is_signed = name[0] == 's',
          .is_float = name[0] == 'f'};
}

Space Statement::take_space() {
  const std::string_view name =
      take_one_of({"global", "const", "shared", "shared::cta", "shared::cluster", "local", "param"});
  if (name.empty()) return Space::generic;
  if (name.starts_with("shared")) return Space::shared;
  if (name == "local") return Space::local;
  return name == "param" ? Space::param : Space::global;
}

const std::vector<Operand>& Statement::group(std::size_t index) const {
  require_form(index < groups.size());
  return groups[index];
}

void Statement::needs_whole_warp() {
  ignore({"sync", "aligned"});
  members = all_lanes;
}

void require_form(bool supported) {
  if (!supported) throw Fault("unknown form of an instruction");
}

Action decode(std::string_view opcode, Statement& statement) {
  Action action = find_decoder(opcode, statement.modifiers)(statement);
  if (!statement.modifiers.empty())
    throw Fault(fmt::format("unknown modifier .{}", statement.modifiers.front()));
  return action;
}

}  // namespace fullwarp::simulator
