#include "load/run/histogram.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <sstream>

#include "fullwarp/core/error.hpp"

namespace fullwarp::load {

void Histogram::add(Nanos time) {
  time = std::max(time, Nanos::zero());
  const auto value = static_cast<std::uint64_t>(time.count());
  // Octaves 0 and 1 count single nanoseconds.
  const auto octave = static_cast<std::size_t>(std::bit_width(value >> kBucketBits));
  std::vector<std::int64_t>& buckets = octaves_[octave];
  if (buckets.empty()) buckets.resize(1 << kBucketBits);
  ++buckets[(value >> (octave == 0 ? 0 : octave - 1)) % (1 << kBucketBits)];
  ++count_;
  sum_ns_ += static_cast<double>(value);
  least_ = std::min(least_, time);
  most_ = std::max(most_, time);
}

void Histogram::clear() {
  for (std::vector<std::int64_t>& buckets : octaves_) buckets.clear();
  count_ = 0;
  sum_ns_ = 0;
  least_ = Nanos::max();
  most_ = {};
}

std::string Histogram::text() const {
  std::string text = fmt::format("{} {} {}", sum_ns_, least_.count(), most_.count());
  for (std::size_t octave = 0; octave < octaves_.size(); ++octave) {
    for (std::size_t bucket = 0; bucket < octaves_[octave].size(); ++bucket) {
      if (const std::int64_t count = octaves_[octave][bucket]; count > 0)
        text += fmt::format(" {} {}", (octave << kBucketBits) + bucket, count);
    }
  }
  return text;
}

void Histogram::merge(const std::string& text) {
  std::istringstream words(text);
  double sum_ns = 0;
  std::int64_t least = 0;
  std::int64_t most = 0;
  const bool has_head = static_cast<bool>(words >> sum_ns >> least >> most);
  sum_ns_ += sum_ns;
  least_ = std::min(least_, Nanos(least));
  most_ = std::max(most_, Nanos(most));
  std::size_t place = 0;
  for (std::int64_t count = 0; words >> place >> count && place >> kBucketBits < octaves_.size();
       count_ += count) {
    std::vector<std::int64_t>& buckets = octaves_[place >> kBucketBits];
    buckets.resize(1 << kBucketBits);
    buckets[place % (1 << kBucketBits)] += count;
  }
  if (!has_head || !words.eof()) throw InvalidInput("a histogram is damaged");
}

std::optional<double> Histogram::at_rank(std::int64_t rank) const {
  if (rank < 1 || rank > count_) return std::nullopt;
  if (rank == count_) return to_ms(most_);
  for (std::size_t octave = 0; octave < octaves_.size(); ++octave) {
    for (std::size_t bucket = 0; bucket < octaves_[octave].size(); ++bucket) {
      rank -= octaves_[octave][bucket];
      if (rank > 0) continue;
      const std::size_t shift = octave == 0 ? 0 : octave - 1;
      const std::uint64_t start = (bucket + (octave == 0 ? 0 : 1 << kBucketBits)) << shift;
      return to_ms(std::clamp(Nanos(start + (std::uint64_t{1} << shift) / 2), least_, most_));
    }
  }
  return std::nullopt;
}

std::optional<double> Histogram::quantile(double fraction, std::int64_t missing) const {
  // The factor allows for rounding: 0.07 × 100 is a little over 7.
  return at_rank(std::max<std::int64_t>(
      1,
      static_cast<std::int64_t>(std::ceil(fraction * static_cast<double>(count_ + missing) * (1 - 1e-14)))));
}

std::optional<double> Histogram::mean() const {
  return count_ == 0 ? std::nullopt : std::optional(sum_ns_ / 1e6 / static_cast<double>(count_));
}

std::optional<records::Distribution> Histogram::describe() const {
  if (count_ == 0) return std::nullopt;
  // The count of values below a true quantile is binomial, here taken as normal.
  const auto bound = [&](double fraction, double deviations) {
    const auto count = static_cast<double>(count_);
    const double rank = count * fraction + deviations * std::sqrt(count * fraction * (1 - fraction));
    return at_rank(static_cast<std::int64_t>(deviations < 0 ? std::floor(rank) : std::ceil(rank) + 1));
  };
  constexpr double kZ95 = 1.96;
  return records::Distribution{.mean = mean(),
                               .p50 = quantile(0.5),
                               .p90 = quantile(0.9),
                               .p99 = quantile(0.99),
                               .p999 = quantile(0.999),
                               .max = to_ms(most_),
                               .p50_low = bound(0.5, -kZ95),
                               .p50_high = bound(0.5, kZ95),
                               .p99_low = bound(0.99, -kZ95),
                               .p99_high = bound(0.99, kZ95),
                               .count = count_};
}

}  // namespace fullwarp::load
