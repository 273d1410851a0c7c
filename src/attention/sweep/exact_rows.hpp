#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "attention/sweep/inputs.hpp"

namespace fullwarp::attn {

/// A row of a result in float64, and how far rounding can take each element of a right result from it.
struct ExactRow {
  std::vector<double> values;
  std::vector<double> bounds;
};

/// What the gradients need from one query's forward pass.
struct ForwardRow {
  double log_sum_exp = 0;
  /// The product of its output and that output's gradient.
  double delta = 0;
  double out_norm = 0;
};

/// For each query of one head of one sequence.
using ForwardRows = std::vector<ForwardRow>;

/// Computes single rows of attention and of its gradients. It shares no code with the back ends.
///
/// Each element is a sum of terms, and a kernel rounds each term's weight. Where the terms have random signs,
/// these errors add like noise, and the bound is four times the root of the sum of their squares. Where keys
/// may repeat, the errors may too, and the bound is their plain sum.
class ExactRows {
 public:
  struct InputSizes {
    double largest_query_norm = 0;
    double largest_key_norm = 0;
    double largest_value_norm = 0;
    /// Whether q, k and v were drawn at random. The gradient of the output always is.
    bool are_random = true;
  };

  /// `on_host` must be packed. Any thread may call the methods.
  ExactRows(const Case& shape, const Inputs& on_host, InputSizes sizes);

  [[nodiscard]] ExactRow out(const CaseSequence& sequence, std::int64_t head, std::int64_t query) const;
  [[nodiscard]] ExactRow query_gradient(const CaseSequence& sequence, std::int64_t head, std::int64_t query,
                                        const ForwardRow& forward) const;

  struct KeyGradients {
    ExactRow key, value;
  };
  /// `group` has each of the heads that read `kv_head`.
  [[nodiscard]] KeyGradients key_gradients(const CaseSequence& sequence, std::int64_t kv_head,
                                           std::int64_t key, std::span<const ForwardRows> group) const;

  /// `forward` has the queries of all the sequences.
  [[nodiscard]] ExactRow sink_gradient(std::int64_t head, std::span<const ForwardRow> forward) const;

 private:
  /// A factor of a term, and how far a kernel's may be from it.
  struct Factor {
    double value;
    double error;
  };
  struct PairFactors {
    Factor weight;
    /// The gradient of the product of the query and the key.
    Factor product_gradient;
  };
  class Sum;
  class RowReader;

  [[nodiscard]] double score(double product) const;
  [[nodiscard]] Factor weight(double score, double log_sum_exp) const;
  [[nodiscard]] PairFactors factors(double product, double weight_gradient, const ForwardRow& forward,
                                    double delta_error) const;
  /// The relative error that fp32 arithmetic and the soft cap give to all the weights of a row.
  [[nodiscard]] double row_error(double log_sum_exp) const;
  /// About the deviation of a kernel's delta, which comes from a rounded output.
  [[nodiscard]] double delta_error(const ForwardRow& forward) const;

  const Case& shape_;
  const Inputs& inputs_;
  InputSizes sizes_;
  double scale_;
  double roundoff_;
  double smallest_step_;
  double tanh_error_;
  /// Of a scaled product of a query and a key, in fp32.
  double product_error_;
  /// Relative, of the longest sum in fp32.
  double sum_error_;
};

}  // namespace fullwarp::attn
