#pragma once

#include <array>
#include <cstdint>

#include "base/names.hpp"
#include "device/gpu/abi.hpp"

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

inline constexpr auto kThrottleReasons = std::to_array<Named<std::uint64_t>>(
    {{"clock-setting", ABI_VALUE(0x2, nvmlClocksEventReasonApplicationsClocksSetting)},
     {"power-cap", ABI_VALUE(0x4, nvmlClocksEventReasonSwPowerCap)},
     {"hardware-slowdown", ABI_VALUE(0x8, nvmlClocksThrottleReasonHwSlowdown)},
     {"sync-boost", ABI_VALUE(0x10, nvmlClocksEventReasonSyncBoost)},
     {"thermal", ABI_VALUE(0x20, nvmlClocksEventReasonSwThermalSlowdown)},
     {"hardware-thermal", ABI_VALUE(0x40, nvmlClocksThrottleReasonHwThermalSlowdown)},
     {"power-brake", ABI_VALUE(0x80, nvmlClocksThrottleReasonHwPowerBrakeSlowdown)},
     {"display-clock", ABI_VALUE(0x100, nvmlClocksEventReasonDisplayClockSetting)},
     {"board-limit", ABI_VALUE(0x200, nvmlClocksEventReasonBoardLimit)},
     {"reliability", ABI_VALUE(0x400, nvmlClocksEventReasonReliability)}});

inline constexpr int kCorruptedInforom = ABI_VALUE(14, NVML_ERROR_CORRUPTED_INFOROM);

/// NVML's statuses that say that the card is broken, whatever was asked.
inline constexpr auto kCardErrors =
    std::to_array<Named<int>>({{"GPU is lost", ABI_VALUE(15, NVML_ERROR_GPU_IS_LOST)},
                               {"GPU requires reset", ABI_VALUE(16, NVML_ERROR_RESET_REQUIRED)},
                               {"GPU requires restart", ABI_VALUE(16, NVML_ERROR_RESET_REQUIRED)},
                               {"Insufficient External Power", ABI_VALUE(8, NVML_ERROR_INSUFFICIENT_POWER)},
                               {"Interrupt Request Issue", ABI_VALUE(11, NVML_ERROR_IRQ_ISSUE)},
                               {"Corrupted infoROM", kCorruptedInforom}});

/// Those that say only that one query failed.
inline constexpr auto kQueryErrors =
    std::to_array<Named<int>>({{"Unknown Error", ABI_VALUE(999, NVML_ERROR_UNKNOWN)},
                               {"ERR!", ABI_VALUE(999, NVML_ERROR_UNKNOWN)},
                               {"Timeout", ABI_VALUE(10, NVML_ERROR_TIMEOUT)}});

}  // namespace fullwarp::gpu
