#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "attention/sweep/sweep.hpp"
#include "command/flags.hpp"
#include "command/outputs.hpp"
#include "measure/protocol.hpp"

namespace fullwarp::attn {

/// The flags of `fullwarp attention`.
struct AttentionFlags {
  std::vector<std::int64_t> lengths;
  std::optional<std::int64_t> keys, batch, heads, kv_heads, dim;
  std::optional<DType> dtype;
  std::optional<Causal> causal;
  /// Holds the layout and the scale.
  Case like;
  std::optional<std::string> suite, input, output;
  std::vector<std::string> backends;
  bool torch = false;
  std::optional<std::uint64_t> seed;
  measure::Protocol protocol;
  command::MeasureFlags measure;

  void declare(command::Flags& flags);

  /// It reads --input. Throws `InvalidInput` if the shapes do not fit together.
  [[nodiscard]] Sweep sweep() const;

 private:
  /// The shapes that the flags give, without --input.
  [[nodiscard]] std::vector<Case> cases() const;
  /// With the mask of --causal, or else the one that suits its lengths.
  [[nodiscard]] Case with_mask(Case shape) const;
  [[nodiscard]] std::vector<std::string> backend_names() const;
};

}  // namespace fullwarp::attn
