#pragma once

#include <memory>
#include <tuple>

#include "support/feature_fixture.hpp"
#include "support/gpu.hpp"

namespace fullwarp::attn {

struct DeviceBackend {
  Device device;
  AttentionBackend backend;
  const char* name;
};

inline constexpr DeviceBackend kCpuFlash{Device::cpu(), AttentionBackend::flash, "flash"};
inline constexpr DeviceBackend kCpuMath{Device::cpu(), AttentionBackend::math, "math"};
inline constexpr DeviceBackend kGpuFlash{Device::cuda(), AttentionBackend::flash, "flash"};
inline constexpr DeviceBackend kGpuMma{Device::cuda(), AttentionBackend::flash_mma, "flash_mma"};
inline constexpr DeviceBackend kGpuMath{Device::cuda(), AttentionBackend::math, "math"};

/// A test of `FeatureCase`s on one back end. `Variant` tells the cases of one test apart.
template <class Variant>
class OnBackend : public ::testing::TestWithParam<std::tuple<DeviceBackend, Variant>> {
 protected:
  void SetUp() override {
    if (target().device.is_cuda()) {
      FULLWARP_NEEDS_GPU();
      if (is_flash() && gpu::properties(0).capability.major < 8) GTEST_SKIP() << "flash needs capability 8.0";
    }
    active_ = std::make_unique<measure::ActiveDevice>(target().device);
  }

  [[nodiscard]] const DeviceBackend& target() const { return std::get<0>(this->GetParam()); }
  [[nodiscard]] const Variant& variant() const { return std::get<1>(this->GetParam()); }
  [[nodiscard]] bool is_flash() const { return target().backend != AttentionBackend::math; }
  [[nodiscard]] const measure::ActiveDevice& active() const { return *active_; }

  [[nodiscard]] PlacedFeatures place(const FeatureCase& shape, const FeatureInputs& inputs) const {
    PlacedFeatures placed(shape, inputs, *active_);
    placed.options.backend = target().backend;
    return placed;
  }

  /// Each pass that the back end has.
  [[nodiscard]] FeatureResults run(const FeatureCase& shape, const FeatureInputs& inputs,
                                   int threads = 0) const {
    PlacedFeatures placed = place(shape, inputs);
    placed.options.threads = threads;
    placed.forward();
    if (is_flash()) placed.backward();
    return placed.results();
  }

  void check(const FeatureCase& shape, const FeatureInputs& inputs, int threads) const {
    SCOPED_TRACE(describe(shape));
    const FeatureReference reference =
        reference_attention(shape, inputs, is_flash() ? ReferencePasses::both : ReferencePasses::forward);
    FeatureResults results;
    ASSERT_NO_THROW(results = run(shape, inputs, threads));
    expect_output_matches(results, reference);
    if (is_flash()) expect_gradients_match(results, reference);
  }

 private:
  std::unique_ptr<measure::ActiveDevice> active_;
};

}  // namespace fullwarp::attn
