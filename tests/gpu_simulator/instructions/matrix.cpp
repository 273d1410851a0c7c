// The tensor cores' instructions, for fp16 and bf16 with sums in fp32.
#include <fmt/core.h>
#ifdef __F16C__
#include <immintrin.h>
#endif

#include <cstring>

#include "device/cpu/half.hpp"
#include "gpu_simulator/machine.hpp"

namespace fullwarp::simulator {
namespace {

using HalfRow = std::uint16_t __attribute__((vector_size(16)));
using WordRow = std::uint32_t __attribute__((vector_size(32)));
using FloatRow = float __attribute__((vector_size(32)));
/// 8 x 8 elements. Lane `i` of a fragment holds elements 2i and 2i + 1, so a register has just this layout.
using Matrix = std::array<HalfRow, 8>;
/// 16 x 16: the top left, bottom left, top right and bottom right quarters.
using LeftMatrices = std::array<Matrix, 4>;
using WideLeft = std::array<std::array<float, 16>, 16>;

Matrix transposed(Matrix rows) {
  for (int round = 0; round < 3; ++round) {
    const Matrix in = rows;
    for (int i = 0; i < 4; ++i) {
      rows[2 * i] = __builtin_shufflevector(in[i], in[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      rows[2 * i + 1] = __builtin_shufflevector(in[i], in[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
  }
  return rows;
}

FloatRow widen(HalfRow row, bool is_bf16) {
  if (is_bf16) return std::bit_cast<FloatRow>(__builtin_convertvector(row, WordRow) << 16);
#ifdef __F16C__
  return _mm256_cvtph_ps(std::bit_cast<__m128i>(row));
#else
  FloatRow wide{};
  for (int i = 0; i < 8; ++i) wide[i] = cpu::from_fp16(row[i]);
  return wide;
#endif
}

WideLeft widen_left(const LeftMatrices& left, bool is_bf16) {
  WideLeft wide;
  for (int quarter = 0; quarter < 4; ++quarter) {
    for (int row = 0; row < 8; ++row) {
      const FloatRow values = widen(left[quarter][row], is_bf16);
      std::memcpy(&wide[quarter % 2 * 8 + row][quarter / 2 * 8], &values, sizeof values);
    }
  }
  return wide;
}

Matrix matrix_in(const Warp& warp, const Operand& operand) {
  return std::bit_cast<Matrix>(warp.words(operand));
}

LeftMatrices left_in(const Warp& warp, const std::vector<Operand>& operands) {
  return {matrix_in(warp, operands[0]), matrix_in(warp, operands[1]), matrix_in(warp, operands[2]),
          matrix_in(warp, operands[3])};
}

/// The four registers `to` become left (16 x 16) times right (16 x 8), plus the four of `addend` if it is
/// given.
void multiply_tile(Warp& warp, const WideLeft& left, const std::array<Matrix, 2>& right, bool is_bf16,
                   const Operand* addend, const Operand* to) {
  std::array<FloatRow, 16> wide;
  for (int k = 0; k < 16; ++k) wide[k] = widen(right[k / 8][k % 8], is_bf16);
  std::array<std::array<FloatRow, 4>, 4> sums;
  for (int i = 0; i < 4; ++i)
    sums[i] = std::bit_cast<std::array<FloatRow, 4>>(addend != nullptr ? warp.words(addend[i]) : Words{});
  for (int half = 0; half < 2; ++half) {
    std::array<FloatRow, 8> rows{};
    for (int k = 0; k < 16; ++k) {
#pragma GCC unroll 8
      for (int row = 0; row < 8; ++row) rows[row] += left[8 * half + row][k] * wide[k];
    }
    // One register has the even columns of eight rows, and the next the odd ones.
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      sums[2 * half][i] += __builtin_shufflevector(rows[2 * i], rows[2 * i + 1], 0, 2, 4, 6, 8, 10, 12, 14);
      sums[2 * half + 1][i] +=
          __builtin_shufflevector(rows[2 * i], rows[2 * i + 1], 1, 3, 5, 7, 9, 11, 13, 15);
    }
  }
  for (int i = 0; i < 4; ++i) warp.registers[to[i].slot] = std::bit_cast<Words>(sums[i]);
}

void check_whole_warp(const Warp& warp) {
  if (warp.active != kAllLanes)
    throw Fault(fmt::format("only the lanes {:#x} run a matrix instruction", warp.active));
}

/// True for bf16.
bool take_product_types(Statement& statement) {
  statement.needs_whole_warp();
  const std::string_view type = statement.take_one_of({"f16", "bf16"});
  require_form(!type.empty() && statement.take(type) && statement.take("f32"));
  return type == "bf16";
}

Action multiply_in_warp(Statement& statement) {
  const bool is_bf16 = take_product_types(statement);
  require_form(statement.take("m16n8k16") && statement.take("row") && statement.take("col") &&
               statement.take("f32"));
  return [=, d = statement.group(0), a = statement.group(1), b = statement.group(2),
          c = statement.group(3)](Warp& warp) {
    check_whole_warp(warp);
    multiply_tile(warp, widen_left(left_in(warp, a), is_bf16),
                  {transposed(matrix_in(warp, b[0])), transposed(matrix_in(warp, b[1]))}, is_bf16, c.data(),
                  d.data());
  };
}

/// What ldmatrix and stmatrix have in common. Lane 8i + r has the address of row r of matrix i.
struct MatrixAccess {
  MatrixAccess(Statement& statement, std::size_t address_index)
      : transposes(statement.take("trans")),
        space(statement.take_space()),
        address(statement.operand(address_index)),
        registers(statement.group(1 - address_index)) {
    statement.needs_whole_warp();
    statement.ignore({"m8n8", "x1", "x2", "x4", "b16"});
  }

  bool transposes;
  Space space;
  Operand address;
  std::vector<Operand> registers;
};

Action load_matrices(Statement& statement) {
  return [access = MatrixAccess(statement, 1)](Warp& warp) {
    check_whole_warp(warp);
    std::array<Matrix, 4> matrices;
    for (int lane = 0; lane < 8 * std::ssize(access.registers); ++lane)
      std::memcpy(&matrices[lane / 8][lane % 8],
                  warp.memory(access.space, warp.value(access.address, lane), kChunkBytes, lane),
                  kChunkBytes);
    for (std::size_t i = 0; i < access.registers.size(); ++i)
      warp.set(access.registers[i],
               std::bit_cast<Words>(access.transposes ? transposed(matrices[i]) : matrices[i]));
  };
}

Action store_matrices(Statement& statement) {
  return [access = MatrixAccess(statement, 0)](Warp& warp) {
    check_whole_warp(warp);
    int lane = 0;
    for (const Operand& from : access.registers) {
      for (const HalfRow& row :
           access.transposes ? transposed(matrix_in(warp, from)) : matrix_in(warp, from)) {
        std::memcpy(warp.memory_to_write(access.space, warp.value(access.address, lane), kChunkBytes, lane),
                    &row, kChunkBytes);
        ++lane;
      }
    }
    warp.timeline.note_progress();
  };
}

Action transpose_register(Statement& statement) {
  statement.needs_whole_warp();
  statement.ignore({"m8n8", "trans", "b16"});
  return [to = statement.operand(0), from = statement.operand(1)](Warp& warp) {
    check_whole_warp(warp);
    warp.set(to, std::bit_cast<Words>(transposed(matrix_in(warp, from))));
  };
}

/// An operand of wgmma in shared memory. In chunks of 16 bytes, the ISA's canonical layouts for a swizzle
/// that is W chunks wide are, as (M or N, K) : strides,
///   K-major   ((8, m), 2) : ((W, stride), 1)                   unswizzled ((1, stride), leading)
///   MN-major  ((W, m), (8, 2)) : ((1, leading), (W, stride))   unswizzled ((1, stride), (1, leading))
class SharedOperand {
 public:
  SharedOperand(const Warp& warp, const Operand& operand, bool mn_major) : mn_major_(mn_major) {
    const std::uint64_t descriptor = warp.value(operand, 0);
    for (int lane = 1; lane < kLanes; ++lane) {
      if (warp.value(operand, lane) != descriptor) throw Fault("the lanes have different matrix descriptors");
    }
    if ((descriptor & 0x3fffc000c000c000) != 0)
      throw Fault(
          fmt::format("the matrix descriptor {:#x} has a base offset or reserved bits set", descriptor));
    const auto field = [&](int bit) {
      return static_cast<std::uint32_t>(descriptor >> bit & 0x3fff) * kChunkBytes;
    };
    start_ = field(0);
    leading_ = field(16);
    stride_ = field(32);
    span_ = std::array{16U, 128U, 64U, 32U}[descriptor >> 62];
  }

  /// The `mn`-th eight rows of A or columns of B, at the `k`-th eight of the depth.
  [[nodiscard]] Matrix read(SharedMemory& shared, std::uint32_t mn, std::uint32_t k, bool rows_are_k) const {
    std::uint32_t first = mn * stride_ + k * (span_ == kChunkBytes ? leading_ : kChunkBytes);
    if (mn_major_ && span_ != kChunkBytes)
      first = mn * kChunkBytes / span_ * leading_ + mn * kChunkBytes % span_ + k * stride_;
    Matrix matrix;
    for (std::uint32_t row = 0; row < 8; ++row)
      std::memcpy(&matrix[row], shared.read_async(swizzled(start_ + first + row * span_, span_)),
                  kChunkBytes);
    return rows_are_k == mn_major_ ? matrix : transposed(matrix);
  }

 private:
  bool mn_major_;
  std::uint32_t start_ = 0;
  std::uint32_t leading_ = 0;
  std::uint32_t stride_ = 0;
  std::uint32_t span_ = 0;
};

/// One warp's 16 rows of a wgmma. It reads shared memory and the sums, and writes the sums, only when it
/// runs.
struct Product {
  void operator()() {
    SharedMemory& shared = warp.block.shared;
    for (std::uint32_t quarter = 0; shared_left && quarter < 4; ++quarter)
      left[quarter] = shared_left->read(shared, warp.index % 4 * 2 + quarter % 2, quarter / 2, false);
    const WideLeft wide = widen_left(left, is_bf16);
    for (std::uint32_t tile = 0; tile < sums.size() / 4; ++tile) {
      multiply_tile(warp, wide, {right.read(shared, tile, 0, true), right.read(shared, tile, 1, true)},
                    is_bf16, adds ? &sums[4 * tile] : nullptr, &sums[4 * tile]);
    }
  }

  Warp& warp;
  const std::vector<Operand>& sums;
  SharedOperand right;
  bool is_bf16;
  bool adds;
  std::optional<SharedOperand> shared_left;
  LeftMatrices left;
};

Action multiply_in_warpgroup(Statement& statement) {
  const bool is_bf16 = take_product_types(statement);
  const bool left_is_shared = statement.group(1).size() == 1;
  require_form(statement.take(fmt::format("m64n{}k16", 2 * statement.group(0).size())) &&
               statement.operand(4).value == 1 && statement.operand(5).value == 1);
  const bool transposes_left = left_is_shared && statement.operand(6).value != 0;
  const bool transposes_right = statement.operand(left_is_shared ? 7 : 6).value != 0;
  return [=, sums = statement.group(0), a = statement.group(1), b = statement.operand(2),
          adds = statement.operand(3)](Warp& warp) {
    check_whole_warp(warp);
    Product product{warp, sums, SharedOperand(warp, b, transposes_right), is_bf16, warp.predicate(adds) != 0};
    if (left_is_shared) {
      product.shared_left.emplace(warp, a[0], transposes_left);
    } else {
      product.left = left_in(warp, a);
    }
    warp.queued_products.push_back({warp.timeline.site, product});
  };
}

Action commit_products(Statement& statement) {
  statement.needs_whole_warp();
  return [](Warp& warp) {
    const std::size_t end = warp.finished_products + warp.queued_products.size();
    warp.products.open.push_back(warp.timeline.start_awaited([&warp, end] {
      for (; warp.finished_products < end; ++warp.finished_products) {
        warp.timeline.complete(warp.queued_products.front());
        warp.queued_products.pop_front();
      }
      warp.timeline.note_progress();
    }));
    warp.products.commit();
  };
}

Action wait_products(Statement& statement) {
  statement.needs_whole_warp();
  return [pending = statement.operand(0).value](Warp& warp) {
    std::vector<const Instruction*>& waits = warp.block.product_waits[warp.index / 4];
    if (warp.product_waits == waits.size()) waits.push_back(warp.timeline.site.instruction);
    if (waits[warp.product_waits++] != warp.timeline.site.instruction)
      throw Fault("the warps of a warpgroup wait for their products at different instructions");
    warp.products.wait(warp.timeline, pending);
  };
}

Action fence_products(Statement& statement) {
  statement.needs_whole_warp();
  return check_whole_warp;
}

}  // namespace

InstructionSet matrix_instructions() {
  return {{"mma", multiply_in_warp},
          {"ldmatrix", load_matrices},
          {"stmatrix", store_matrices},
          {"movmatrix", transpose_register},
          {"wgmma.mma_async", multiply_in_warpgroup},
          {"wgmma.fence", fence_products},
          {"wgmma.commit_group", commit_products},
          {"wgmma.wait_group", wait_products}};
}

}  // namespace fullwarp::simulator
