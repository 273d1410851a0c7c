#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "base/units.hpp"
#include "device/gpu/square_product.hpp"
#include "measure/sensor.hpp"
#include "measure/statistics.hpp"
#include "verify/probes/buffer.hpp"
#include "verify/probes/gpu_probes.hpp"
#include "verify/probes/kernels.hpp"
#include "verify/probes/product_check.hpp"
#include "verify/probes/timed.hpp"

namespace fullwarp::verify {
namespace {

/// A product with its operands, and what its result must be.
class CheckedProduct {
 public:
  CheckedProduct(gpu::MatmulMode mode, std::size_t size, bool on_zeros, const measure::ActiveDevice& active)
      : active_(&active),
        mode_(mode),
        size_(size),
        product_(mode, static_cast<std::int64_t>(size), active.device().index),
        left_(matrix(gpu::operand_type(mode).bytes())),
        right_(matrix(gpu::operand_type(mode).bytes())),
        result_(matrix(gpu::result_type(mode).bytes())) {
    for (const PatternBuffer* operand : {&left_, &right_}) {
      const std::uint32_t seed = operand == &left_ ? 1 : 2;
      on_zeros ? operand->fill({.seed = 0}) : operand->run(random_kernel(), size * size, mode, seed);
    }
    result_.fill({});
    run();
    active.synchronize();
    first_checksum_ = result_.checksum();
  }

  void run() const { product_.run(left_.data(), right_.data(), result_.data(), active_->stream()); }

  [[nodiscard]] Seconds time_of(int calls) const {
    gpu::Event start;
    gpu::Event stop;
    start.record(active_->stream());
    for (int i = 0; i < calls; ++i) run();
    stop.record(active_->stream());
    return stop.time_since(start);
  }

  [[nodiscard]] double teraflop() const { return 2 * static_cast<double>(size_ * size_ * size_) / 1e12; }

  [[nodiscard]] records::Probe blank_probe() const {
    return {.unit = mode_ == gpu::MatmulMode::int8 ? "TOP/s" : "TFLOP/s",
            .method = fmt::format("cuBLAS, {0}×{0}×{0}", size_),
            .data_ok = true};
  }

  /// cuBLAS gives the same bits each time, so any change in any element is a fault.
  void check_unchanged(records::Probe& probe) const {
    active_->synchronize();
    if (result_.checksum() == first_checksum_) return;
    probe.data_ok = false;
    probe.data_error = "the same product gave two results";
  }

  void check_elements(records::Probe& probe) const {
    constexpr std::uint64_t kElements = 64;
    std::vector<std::byte> left(size_ * gpu::operand_type(mode_).bytes());
    std::vector<std::byte> right(left.size());
    std::vector<std::byte> result(gpu::result_type(mode_).bytes());
    const auto fetch = [](std::vector<std::byte>& to, const PatternBuffer& from, std::size_t index) {
      read_back(to.data(), static_cast<const std::byte*>(from.data()) + index * to.size(), to.size());
    };
    for (std::uint64_t draw = 0; draw < kElements; ++draw) {
      const std::size_t element = scramble(draw) % (size_ * size_);
      fetch(left, left_, element / size_);
      fetch(right, right_, element % size_);
      fetch(result, result_, element);
      if (auto wrong = check_dot_product(mode_, left, right, result)) {
        probe.data_ok = false;
        probe.first_bad_byte = static_cast<std::int64_t>(element * result.size());
        probe.data_error = std::move(wrong);
        return;
      }
    }
  }

 private:
  [[nodiscard]] PatternBuffer matrix(std::size_t element_bytes) const {
    return PatternBuffer::on_gpu(active_->device().index, size_ * size_ * element_bytes);
  }

  const measure::ActiveDevice* active_;
  gpu::MatmulMode mode_;
  std::size_t size_;
  gpu::SquareProduct product_;
  PatternBuffer left_, right_, result_;
  std::uint64_t first_checksum_ = 0;
};

/// As large as fits, up to 8,192, while a call stays short enough to sample many.
std::size_t product_size(gpu::MatmulMode mode, const measure::ActiveDevice& active) {
  constexpr std::size_t kSmallest = 2048;
  constexpr std::size_t kLargest = 8192;
  constexpr Seconds kLongestCall = Milliseconds(16);
  const std::size_t element_bytes = 2 * gpu::operand_type(mode).bytes() + gpu::result_type(mode).bytes();
  std::size_t size = kSmallest;
  Seconds call = CheckedProduct(mode, size, false, active).time_of(4) / 4;
  // Doubling the size takes eight times as long, and four times the memory.
  while (size < kLargest && 8 * call < kLongestCall &&
         4 * size * size * element_bytes < gpu::free_bytes() / 2) {
    size *= 2;
    call *= 8;
  }
  return size;
}

}  // namespace

records::Probe probe_matrix_rate(int device, gpu::MatmulMode mode, bool on_zeros) {
  const measure::ActiveDevice active(Device::cuda(device));
  const CheckedProduct product(mode, product_size(mode, active), on_zeros, active);
  records::Probe probe = product.blank_probe();
  // In its first second, a card runs up to 10% too fast, and then too slow while its power cap takes hold.
  // The median of a longer time leaves out both.
  constexpr Seconds kInterval = Milliseconds(20);
  const measure::Protocol protocol{
      .warmup = 1,
      .repeats = static_cast<int>(std::min(1 + kInterval / (product.time_of(4) / 4), 64.0)),
      .intervals = 60,
      .max_time = Seconds(3)};
  time_rate(probe, product.teraflop(), [&] { product.run(); }, TimedBy::device, active, protocol);
  product.check_unchanged(probe);
  product.check_elements(probe);
  return probe;
}

records::Probe probe_sustained_load(int device, Seconds duration) {
  constexpr int kRounds = 120;
  const measure::ActiveDevice active(Device::cuda(device));
  // Tensor cores, which draw the most power, came with capability 7.0.
  const gpu::MatmulMode mode =
      gpu::properties(device).capability.major >= 7 ? gpu::MatmulMode::fp16 : gpu::MatmulMode::fp32;
  const CheckedProduct product(mode, product_size(mode, active), false, active);
  records::Probe probe = product.blank_probe();
  const measure::Sensor sensor = measure::make_sensor(active.device());
  std::vector<double> rates;
  std::vector<measure::Reading> readings;
  Seconds call = product.time_of(1);
  for (int round = 0; round < kRounds; ++round) {
    // The first half of a round is timed, with no gap in the load. In the second, every product is checked.
    const int calls = 1 + static_cast<int>(duration / kRounds / 2 / call);
    call = product.time_of(calls) / calls;
    rates.push_back(product.teraflop() / call.count());
    readings.push_back(sensor());
    const double end_s = monotonic_seconds() + (duration / kRounds / 2).count();
    for (product.check_unchanged(probe); monotonic_seconds() < end_s; product.check_unchanged(probe))
      product.run();
  }
  product.check_elements(probe);
  // The power cap takes hold within the first second or so, which a median of the first sixth leaves out.
  probe.start_value = measure::median(std::span(rates).first(kRounds / 6));
  probe.value = measure::median(std::span(rates).last(kRounds / 6));
  probe.dtype = name_in(gpu::kMatmulModes, mode);
  probe.method = fmt::format("{}, at the end of {}", probe.method.value_or(""), format_duration(duration));
  measure::describe_context(std::span(readings).last(kRounds / 2), probe.timing);
  return probe;
}

}  // namespace fullwarp::verify
