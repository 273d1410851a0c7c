#pragma once

#include <cstdint>
#include <vector>

#include "attention/sweep/backend.hpp"
#include "attention/sweep/exact_rows.hpp"

namespace fullwarp::attn {

/// Checks either pass, with any features, on a sample of rows that it computes once in float64. The sample
/// has the first and last rows of some sequences and heads, and others at random. It has no padding.
///
/// A key's gradient needs the forward pass of every query, which would take too long in float64. So the
/// gradients start from the forward pass of `math`, in fp32 on the device.
class SampledCheck {
 public:
  static constexpr const char* kReference = "float64";

  /// `on_host` must be packed. `are_random` says whether q, k and v were drawn at random.
  SampledCheck(const CaseOnDevice& placed, const Inputs& on_host, std::uint64_t seed, bool are_random);

  /// Fills in all but the shape and the names.
  [[nodiscard]] records::OutputCheck check(const CallResults& results) const;

  struct Row {
    /// The index among a call's results.
    std::size_t tensor;
    std::int64_t batch, head, row;
    ExactRow exact{};
  };

 private:
  const CaseOnDevice& placed_;
  /// Empty if an input is not finite.
  std::vector<Row> rows_;
};

/// Random scores lie far below a usual soft cap, where a back end that ignores the cap gives the same
/// results. This is `shape` with a scale at which they reach its cap. A cap above 64 is also lowered, since
/// the rounding of larger scores would hide its effect.
[[nodiscard]] Case with_scores_near_the_cap(Case shape);

}  // namespace fullwarp::attn
