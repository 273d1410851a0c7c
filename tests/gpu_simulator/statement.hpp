#pragma once

#include <initializer_list>
#include <map>

#include "gpu_simulator/kernel.hpp"

// To add an instruction, write a `Decoder` in the file of instructions/ that fits, and list it at that file's
// end.
namespace fullwarp::simulator {

enum class Space : std::uint8_t { generic, global, shared, local, param };

/// One instruction of PTX, as its decoder sees it. A modifier that the decoder does not take is an error.
struct Statement {
  using Names = std::initializer_list<std::string_view>;

  std::vector<std::string_view> modifiers;
  /// `{a, b}`, `a|b` and `[a, {b, c}]` each make one group.
  std::vector<std::vector<Operand>> groups;
  Operand all_lanes;
  std::optional<Operand> members;

  bool take(std::string_view modifier);
  /// The first modifier that is one of `names`, or an empty text.
  std::string_view take_one_of(Names names);
  void ignore(Names names);
  /// Ignores ordering, scope and cache hints: the simulator's memory is sequentially consistent.
  void ignore_memory_hints();
  Type take_type();
  Space take_space();

  [[nodiscard]] const std::vector<Operand>& group(std::size_t index) const;
  [[nodiscard]] Operand operand(std::size_t index) const { return group(index).front(); }
  /// For `.sync.aligned`: the lanes wait for each other first.
  void needs_whole_warp();
};

/// Throws a `Fault` unless the simulator has this form of the instruction.
void require_form(bool supported);

using Decoder = Action (*)(Statement&);
/// By the start of the opcode, such as "cp.async.bulk". "add.f32" means `add` with f32 as its last modifier.
using InstructionSet = std::map<std::string, Decoder, std::less<>>;

InstructionSet integer_instructions();
InstructionSet float_instructions();
InstructionSet memory_instructions();
InstructionSet control_instructions();
InstructionSet barrier_instructions();
InstructionSet copy_instructions();
InstructionSet matrix_instructions();

[[nodiscard]] Action decode(std::string_view opcode, Statement& statement);

}  // namespace fullwarp::simulator
