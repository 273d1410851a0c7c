#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

// A kernel, decoded from its PTX once and then ready to run.
namespace fullwarp::simulator {

/// What the kernel did wrong, or what it uses that the simulator lacks.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

constexpr int kLanes = 32;
using LaneMask = std::uint32_t;
constexpr LaneMask kAllLanes = ~LaneMask{0};

template <class T>
struct alignas(32) Lanes : std::array<T, kLanes> {};
using Words = Lanes<std::uint32_t>;
using Floats = Lanes<float>;
/// Integers of any width, extended by their sign or with zeros.
using Integers = Lanes<std::uint64_t>;

struct Operand {
  /// Its low 32 bits, among the registers or the constants. The high ones follow if it is wide.
  std::uint32_t slot = 0;
  bool constant = false;
  bool wide = false;
  bool negated = false;
  /// A constant's value. A label is the index of its instruction.
  std::uint64_t value = 0;
  /// The 8 of `[%rd1+8]`.
  std::int64_t displacement = 0;
};

struct Type {
  int bits = 32;
  bool is_signed = false;
  bool is_float = false;

  [[nodiscard]] int bytes() const { return bits / 8; }
};

struct Warp;
/// Runs one instruction for the warp's active lanes.
using Action = std::function<void(Warp&)>;

struct Instruction {
  Action run;
  std::optional<Operand> guard;
  /// The mask of the lanes that must run it together.
  std::optional<Operand> members;
  int line = 0;
  std::string_view text;
};

/// They take the first slots of the register file, in this order.
constexpr std::array<std::string_view, 6> kSpecialRegisters{"%tid.x",    "%ntid.x", "%ctaid.x",
                                                            "%nctaid.x", "%laneid", "%warpid"};
/// As on an H100, the system keeps the first KiB of shared memory.
constexpr std::uint32_t kSharedStart = 1024;

struct Kernel {
  struct Parameter {
    std::size_t offset;
    std::size_t bytes;
  };

  std::string name;
  std::vector<Instruction> code;
  std::vector<Words> constants;
  std::vector<Parameter> parameters;
  std::uint32_t register_slots = 0;
  std::size_t parameter_bytes = 0;
  std::size_t local_bytes = 0;
  std::size_t dynamic_shared_start = kSharedStart;
  int max_threads = 1024;
};

/// The kernel refers to `ptx`, which must outlive it.
[[nodiscard]] Kernel parse_kernel(std::string_view ptx, const std::string& name);

/// The PTX for capability 9.0 in what nvcc embeds for one .cu file.
[[nodiscard]] std::string ptx_in_fatbin(const void* fatbin);

struct Launch {
  std::uint32_t blocks = 1;
  int threads = kLanes;
  std::size_t shared_bytes = 0;
  const void* const* arguments = nullptr;
  int resident_blocks = 1;
  std::uint64_t seed = 0;
};

/// Runs a kernel to its end. A `Fault` names the block, the warp and the line of PTX.
void run_kernel(const Kernel& kernel, const Launch& launch);

}  // namespace fullwarp::simulator
