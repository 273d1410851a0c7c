#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/process.hpp"
#include "device/gpu/nvml.hpp"

// Which of the driver's cards CUDA would show, worked out without starting CUDA.
namespace fullwarp::gpu {

struct CardIdentity {
  std::string name;
  std::string uuid;
  std::vector<std::string> mig_uuids{};
};

struct VisibleCard {
  /// Its place in NVML's list.
  std::size_t index = 0;
  /// Empty where CUDA's numbering cannot be foreseen: it puts unlike cards fastest first.
  std::optional<int> ordinal;

  friend bool operator==(const VisibleCard&, const VisibleCard&) = default;
};

/// `visible` is CUDA_VISIBLE_DEVICES, if set. Where it picks unlike cards by number, all are returned.
[[nodiscard]] std::vector<VisibleCard> select_visible(std::span<const CardIdentity> cards,
                                                      std::optional<std::string_view> visible,
                                                      bool in_bus_order);

/// The same, for this process's environment with `overrides` on top.
[[nodiscard]] std::vector<VisibleCard> visible_cards(std::span<const nvml::Card> cards,
                                                     const Variables& overrides = {});

}  // namespace fullwarp::gpu
