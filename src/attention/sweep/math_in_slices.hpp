#pragma once

#include <cstdint>
#include <optional>

#include "attention/sweep/backend.hpp"

namespace fullwarp::attn {

/// The forward pass of one head of one sequence, by `math`, in slices that fit where all the scores do not.
/// `out` is 1,1,queries,Dv and `log_sum_exp` is 1,1,queries, both in fp32 on the device. It only queues work.
void run_math_in_slices(const CaseOnDevice& placed, const CaseSequence& sequence, std::int64_t head,
                        const TensorView& out, const std::optional<TensorView>& log_sum_exp,
                        Allocator& memory);

/// `count` rows of one head of a B,H,N,D tensor, as a 1,1,count,D tensor.
[[nodiscard]] TensorView rows_of_head(const TensorView& tensor, std::int64_t batch, std::int64_t head,
                                      std::int64_t first, std::int64_t count);

}  // namespace fullwarp::attn
