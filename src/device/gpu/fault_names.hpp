#pragma once

#include <array>

#include "base/names.hpp"

// The words for a card's state in a `gpu` record, whether NVML or a report of nvidia-smi told it.
// The arrays are in the order of NVML's values.
namespace fullwarp::gpu {

inline constexpr const char* kNoRecoveryAction = "None";
inline constexpr const char* kReset = "Reset";
inline constexpr const char* kDrainAndReset = "Drain and Reset";
inline constexpr std::array kRecoveryActions{kNoRecoveryAction, kReset,         "Reboot",
                                             "Drain P2P",       kDrainAndReset, "Recover IMEX Domain",
                                             "Bus Reset",       "System Reboot"};

inline constexpr const char* kComputeProhibited = "Prohibited";
inline constexpr std::array kComputeModes{"Default", "Exclusive_Thread", kComputeProhibited,
                                          "Exclusive_Process"};

inline constexpr const char* kFabricCompleted = "Completed";
inline constexpr const char* kFabricSuccess = "Success";
inline constexpr std::array kFabricStates{"Not Supported", "Not Started", "In Progress", kFabricCompleted};

namespace fabric_fault {
inline constexpr const char* kUnhealthy = "unhealthy";
inline constexpr const char* kLimitedCapacity = "limited-capacity";
inline constexpr const char* kDegradedBandwidth = "degraded-bandwidth";
inline constexpr const char* kRouteRecovery = "route-recovery";
inline constexpr const char* kRouteUnhealthy = "route-unhealthy";
inline constexpr const char* kAccessTimeoutRecovery = "access-timeout-recovery";
inline constexpr const char* kIncorrectConfiguration = "incorrect-configuration";
inline constexpr const char* kNoPartition = "no-partition";
}  // namespace fabric_fault

inline constexpr int kCorruptedInforom = 14;

/// NVML's statuses that say that the card is broken, whatever was asked.
inline constexpr auto kCardErrors = std::to_array<Named<int>>({{"GPU is lost", 15},
                                                               {"GPU requires reset", 16},
                                                               {"GPU requires restart", 16},
                                                               {"Insufficient External Power", 8},
                                                               {"Interrupt Request Issue", 11},
                                                               {"Corrupted infoROM", kCorruptedInforom}});

/// Those that say only that one query failed.
inline constexpr auto kQueryErrors =
    std::to_array<Named<int>>({{"Unknown Error", 999}, {"ERR!", 999}, {"Timeout", 10}});

}  // namespace fullwarp::gpu
