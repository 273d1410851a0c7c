#pragma once

#include <cstdint>
#include <optional>

#include "fullwarp/core/allocator.hpp"
#include "fullwarp/core/device.hpp"
#include "fullwarp/core/error.hpp"
#include "fullwarp/tensor/view.hpp"

namespace fullwarp {

/// Which keys query `i` of `Nq` sees, out of `Nk`. The two alignments differ only when Nq != Nk.
enum class Causal : std::uint8_t {
  none,
  top_left,      ///< keys 0..i, as in PyTorch
  bottom_right,  ///< keys 0..i + Nk - Nq, as in FlashAttention
};

enum class AttentionBackend : std::uint8_t {
  flash,      ///< the fused kernel that suits the device; memory is linear in N
  flash_mma,  ///< the fused kernel for capability 8.0 and later, even on Hopper
  math,       ///< holds all the scores, in fp32
};

struct AttentionOptions {
  Causal causal = Causal::none;
  /// Defaults to 1/sqrt(D).
  std::optional<float> scale{};
  AttentionBackend backend = AttentionBackend::flash;
  /// Receives each row's log-sum-exp: fp32, shaped B,H,Nq.
  std::optional<TensorView> log_sum_exp{};
  Stream stream = nullptr;
  /// Supplies scratch memory on the tensors' device. Null takes the library's own.
  Allocator* allocator = nullptr;
  /// CPU threads. 0 takes every core that the process may use.
  int threads = 0;
};

/// out = softmax(scale * q k^T + mask) v
///
/// `q` and `out` are B,H,Nq,D; `k` and `v` are B,Hkv,Nk,D, where Hkv divides H. `out` must not overlap
/// an input. A row that sees no key gives zeros, and a log-sum-exp of minus infinity.
///
/// On a GPU the call only queues work on `options.stream`, and may be captured in a graph.
/// Throws `InvalidInput`, `Unsupported`, `OutOfMemory` or `DeviceError`; it never changes back end.
void attention(const ConstTensorView& q, const ConstTensorView& k, const ConstTensorView& v,
               const TensorView& out, const AttentionOptions& options = {});

}  // namespace fullwarp
