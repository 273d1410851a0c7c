#include "attention/sweep/output_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/arithmetic.hpp"
#include "device/cpu/host.hpp"
#include "device/cpu/parallel.hpp"
#include "tensor/convert.hpp"
#include "tensor/dtype.hpp"
#include "tensor/shape.hpp"

namespace fullwarp::attn {
namespace {

/// The largest and the sum of some magnitudes. The sum also carries any NaN or infinity among them.
struct Magnitudes {
  double largest = 0;
  double sum = 0;

  void add(double magnitude) { merge({magnitude, magnitude}); }
  void merge(const Magnitudes& other) {
    largest = std::max(largest, other.largest);
    sum += other.sum;
  }
  [[nodiscard]] bool finite() const { return std::isfinite(sum); }
};

/// `reduce_range(first, end)` runs on all cores; the parts are merged in order, so the sum is repeatable.
template <class ReduceRange>
Magnitudes reduce_in_parallel(std::size_t count, std::size_t part_size, ReduceRange reduce_range) {
  std::vector<Magnitudes> parts(ceil_div(count, part_size));
  cpu::parallel_for(std::ssize(parts), cpu::usable_cores(), [&](std::int64_t index, int) {
    const auto part = static_cast<std::size_t>(index);
    parts[part] = reduce_range(part * part_size, std::min(count, (part + 1) * part_size));
  });
  Magnitudes total;
  for (const Magnitudes& part : parts) total.merge(part);
  return total;
}

/// The Euclidean lengths of a packed tensor's runs of `run` elements.
Magnitudes lengths(const OwnedTensor& tensor, std::size_t run) {
  constexpr std::size_t kPiece = 1024;
  const DType dtype = tensor.view().dtype;
  const auto* bytes = static_cast<const std::byte*>(tensor.view().data);
  return reduce_in_parallel(
      element_count(tensor.view().shape), round_up(64 * kPiece, run), [&](std::size_t at, std::size_t end) {
        Magnitudes magnitudes;
        std::array<float, kPiece> piece;
        double squares = 0;
        for (std::size_t in_run = 0; at < end; at += kPiece) {
          const std::size_t count = std::min(kPiece, end - at);
          cpu::widen(bytes + at * size_of(dtype),
                     {.dtype = dtype, .rows = 1, .columns = static_cast<std::int64_t>(count)}, piece.data());
          for (const double value : std::span(piece).first(count)) {
            squares += value * value;
            if (++in_run < run) continue;
            magnitudes.add(std::sqrt(squares));
            squares = 0;
            in_run = 0;
          }
        }
        return magnitudes;
      });
}

}  // namespace

bool is_finite(const OwnedTensor& tensor) { return lengths(tensor, 1).finite(); }

std::optional<double> largest_row_norm(const OwnedTensor& tensor) {
  const Magnitudes rows = lengths(tensor, static_cast<std::size_t>(tensor.view().shape[3]));
  return rows.finite() ? std::optional(rows.largest) : std::nullopt;
}

std::optional<double> rounding_bound(const Case& shape, const Inputs& on_host) {
  const Magnitudes queries = lengths(on_host.q, static_cast<std::size_t>(shape.dim));
  const Magnitudes keys = lengths(on_host.k, static_cast<std::size_t>(shape.dim));
  const Magnitudes values = lengths(on_host.v, 1);
  if (!queries.finite() || !keys.finite() || !values.finite()) return std::nullopt;

  // An output is a weighted mean of values, so a relative error in the weights costs at most that share
  // of the largest value. The weights and the output are each rounded once to the dtype; in fp32, a score
  // is off in proportion to its size, and a sum to the root of its length.
  const double largest_score = std::abs(shape.effective_scale()) * queries.largest * keys.largest;
  const double fp32_error =
      4 * unit_roundoff(DType::fp32) * (largest_score + std::sqrt(static_cast<double>(shape.keys)));
  // Near zero the error is absolute: fp16's last subnormal, or the least that the others do not flush.
  const double smallest_step = shape.dtype == DType::fp16 ? 0x1p-24 : 0x1p-126;
  return values.largest * (2 * unit_roundoff(shape.dtype) + fp32_error) + smallest_step;
}

records::OutputCheck check_output(std::span<const float> output, std::span<const float> reference,
                                  std::optional<double> bound) {
  const Magnitudes differences =
      reduce_in_parallel(output.size(), 1 << 16, [&](std::size_t first, std::size_t end) {
        Magnitudes magnitudes;
        for (std::size_t i = first; i < end; ++i) magnitudes.add(std::abs(double{output[i]} - reference[i]));
        return magnitudes;
      });

  records::OutputCheck check;
  check.status = records::status::kFail;
  check.finite = differences.finite();
  check.tolerance = bound;
  if (!differences.finite()) {
    const bool own_fault = !std::ranges::all_of(output, [](float value) { return std::isfinite(value); });
    check.reason = fmt::format("the {} holds NaN or infinity{}", own_fault ? "output" : "reference",
                               bound ? "" : ", as do the inputs");
    return check;
  }

  check.max_abs_diff = differences.largest;
  check.mean_abs_diff = differences.sum / static_cast<double>(output.size());
  if (!bound) {
    check.status = records::status::kSkip;
    check.reason = kNoBound;
  } else if (differences.largest > *bound) {
    check.reason =
        fmt::format("it is off by {:.2e}, and rounding explains at most {:.2e}", differences.largest, *bound);
  } else {
    check.status = records::status::kOk;
  }
  return check;
}

}  // namespace fullwarp::attn
