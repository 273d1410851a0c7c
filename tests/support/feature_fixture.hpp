#pragma once

#include <vector>

#include "attention/problem.hpp"
#include "measure/active_device.hpp"
#include "support/feature_case.hpp"
#include "support/reference_attention.hpp"
#include "tensor/owned_tensor.hpp"

// Runs a `FeatureCase` on a device, and compares it with the reference:
//
//   const FeatureInputs inputs = make_inputs(shape);
//   const PlacedFeatures placed(shape, inputs, active);
//   placed.forward();   // or launch `placed.problem()` with a chosen plan
//   placed.backward();  // or `placed.backward_problem()`
//   const FeatureReference reference = reference_attention(shape, inputs);
//   expect_output_matches(placed.results(), reference);
//   expect_gradients_match(placed.results(), reference);
namespace fullwarp::attn {

/// A B,H,N,D tensor on a device, in any `Storage` but `mixed`.
class StoredTensor {
 public:
  /// `filler` goes into the gaps between the elements.
  StoredTensor(DType dtype, const Extents& shape, Storage storage, float filler,
               const measure::ActiveDevice& active);

  [[nodiscard]] const TensorView& view() const { return view_; }
  void write(const std::vector<float>& row_major) const;
  void fill(float value) const;
  /// Row-major. It fails the test if the gaps have changed.
  [[nodiscard]] std::vector<float> read() const;

 private:
  template <class Visit>
  void for_each_offset(Visit visit) const;

  OwnedTensor memory_;
  TensorView view_;
  std::int64_t first_ = 0;
  float filler_;
  Stream stream_;
};

/// Row-major.
struct FeatureResults {
  std::vector<float> out, log_sum_exp, d_q, d_k, d_v, d_sinks;
};

/// A case's tensors on a device. The results start as NaN, so that an element that is never written shows.
class PlacedFeatures {
 public:
  PlacedFeatures(const FeatureCase& shape, const FeatureInputs& inputs, const measure::ActiveDevice& active);

  void fill_results(float value) const;
  void forward() const;
  /// It reads what `forward` wrote.
  void backward() const;
  [[nodiscard]] Problem problem() const;
  [[nodiscard]] BackwardProblem backward_problem() const;
  /// Waits for the device.
  [[nodiscard]] FeatureResults results() const;

  StoredTensor q, k, v, d_out, d_log_sum_exp;
  StoredTensor out, log_sum_exp, d_q, d_k, d_v, d_sinks;
  /// The case's, with the back end `flash` and the device's stream.
  AttentionOptions options;
  AttentionGradients gradients;

 private:
  std::vector<OwnedTensor> vectors_;
};

/// A copy of int32 or fp32 values on the device.
[[nodiscard]] OwnedTensor place_vector(const ConstTensorView& on_host, const measure::ActiveDevice& active);

/// The output and the log-sum-exp.
void expect_output_matches(const FeatureResults& results, const FeatureReference& reference);
void expect_gradients_match(const FeatureResults& results, const FeatureReference& reference);
void expect_same_bits(const FeatureResults& results, const FeatureResults& others);

/// `slack` adds to what fp32's rounding allows.
void expect_log_sum_exp_matches(const std::vector<float>& result, const std::vector<double>& expected,
                                double slack = 0);

}  // namespace fullwarp::attn
