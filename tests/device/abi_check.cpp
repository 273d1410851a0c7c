// Compares every declaration in src/device/gpu/*_abi.hpp with NVIDIA's headers. It only has to compile.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <cupti.h>
#include <nccl.h>
#include <nvml.h>

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace fullwarp::gpu::abi_check {
namespace {

template <class... Each>
struct Types {};

template <class Type>
constexpr bool kIsInteger = std::is_integral_v<Type> || std::is_enum_v<Type>;

template <class Ours, class Theirs>
consteval bool is_compatible();

template <class Result, class... Ours, class TheirResult, class... Theirs>
consteval bool has_signature(Result (*)(Ours...), TheirResult (*)(Theirs...)) {
  return is_compatible<Result, TheirResult>() && (is_compatible<Ours, Theirs>() && ...);
}

template <class Theirs, class... Counterparts>
consteval bool is_among(Types<Counterparts...>) {
  return (std::is_same_v<Theirs, Counterparts> || ...);
}

/// A pointer to void stands for a handle or for untyped memory, and so goes with any other.
template <class Ours, class Theirs>
consteval bool has_compatible_target() {
  if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
    return true;
  } else if constexpr (std::is_function_v<Ours>) {
    return has_signature(static_cast<Ours*>(nullptr), static_cast<Theirs*>(nullptr));
  } else {
    return is_compatible<std::remove_cv_t<Ours>, std::remove_cv_t<Theirs>>();
  }
}

template <class Ours, class Theirs>
consteval bool is_compatible() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return has_compatible_target<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else if constexpr (kIsInteger<Ours> && kIsInteger<Theirs>) {
    return sizeof(Ours) == sizeof(Theirs);
  } else if constexpr (requires { typename Ours::Counterparts; }) {
    return is_among<Theirs>(typename Ours::Counterparts()) && sizeof(Ours) == sizeof(Theirs);
  } else {
    return std::is_same_v<Ours, Theirs>;
  }
}

/// An array or a struct of ours may span several of their fields, and then only its offset is compared.
template <class Ours, class Theirs>
consteval bool is_same_field() {
  if constexpr (std::is_scalar_v<Ours>) return is_compatible<Ours, Theirs>();
  return sizeof(Ours) >= sizeof(Theirs);
}

template <class Ours, class Theirs>
consteval bool check_function(Theirs* /*theirs*/) {
  static_assert(has_signature(static_cast<Ours*>(nullptr), static_cast<Theirs*>(nullptr)));
  return true;
}

template <class Ours, class... Theirs>
consteval bool check_functions(Theirs*... theirs) {
  return (check_function<Ours>(theirs) && ...);
}

template <auto Ours, auto Theirs>
consteval auto checked_value() {
  static_assert(static_cast<std::int64_t>(Ours) == static_cast<std::int64_t>(Theirs));
  return Ours;
}

// The comparison itself must notice each kind of mistake.
static_assert(is_compatible<int (*)(void*, unsigned*), decltype(&nvmlDeviceGetFanSpeed)>());
static_assert(!is_compatible<int (*)(void*, std::uint64_t*), decltype(&nvmlDeviceGetFanSpeed)>());
static_assert(!is_compatible<int (*)(void*, unsigned), decltype(&nvmlDeviceGetFanSpeed)>());
static_assert(!is_compatible<int (*)(void*, float*), decltype(&nvmlDeviceGetFanSpeed)>());
static_assert(!is_compatible<void (*)(void*, unsigned*), decltype(&nvmlDeviceGetFanSpeed)>());
static_assert(!is_compatible<int (*)(void*, std::uint64_t*), decltype(&nvmlDeviceGetUtilizationRates)>());

}  // namespace
}  // namespace fullwarp::gpu::abi_check

// NOLINTBEGIN(bugprone-macro-parentheses,readability-identifier-naming)
namespace fullwarp::gpu::cublas {
// The header has a C++ overload beside this function, which is the one that the library exports.
constexpr cublasStatus_t (*cublasGemmStridedBatchedEx)(cublasHandle_t, cublasOperation_t, cublasOperation_t,
                                                       int, int, int, const void*, const void*, cudaDataType,
                                                       int, long long, const void*, cudaDataType, int,
                                                       long long, const void*, void*, cudaDataType, int,
                                                       long long, int, cublasComputeType_t,
                                                       cublasGemmAlgo_t) = ::cublasGemmStridedBatchedEx;
}  // namespace fullwarp::gpu::cublas

#define ABI_VALUE(value, theirs) ::fullwarp::gpu::abi_check::checked_value<value, theirs>()

// A cast to a pointer is no constant expression, so the macro's text is compared.
#define ABI_TEXT(text) #text
#define ABI_HANDLE(value, theirs)                                                                            \
  (::fullwarp::gpu::abi_check::checked_value<true,                                                           \
                                             std::string_view(ABI_TEXT(theirs)).ends_with(")" #value ")")>() \
       ? value                                                                                               \
       : 0)

// A struct is complete inside its member functions.
#define ABI_LAYOUT(Ours, compare, ...)                          \
  using Self = Ours;                                            \
  using Counterparts = abi_check::Types<__VA_ARGS__>;           \
  static void compare_sizes() {                                 \
    []<class... T>(abi_check::Types<T...>) {                    \
      static_assert(((sizeof(Self) compare sizeof(T)) && ...)); \
    }(Counterparts());                                          \
  }                                                             \
  static_assert(true)
#define ABI_STRUCT(Ours, ...) ABI_LAYOUT(Ours, ==, __VA_ARGS__)
#define ABI_PREFIX(Ours, ...) ABI_LAYOUT(Ours, <=, __VA_ARGS__)

#define ABI_FIELD(name, theirs)                                                                \
  name;                                                                                        \
  template <class T>                                                                           \
  static void check_##name##_in() {                                                            \
    static_assert(offsetof(Self, name) == offsetof(T, theirs));                                \
    static_assert(abi_check::is_same_field<decltype(name), decltype(T().theirs)>());           \
  }                                                                                            \
  static void check_##name() {                                                                 \
    []<class... T>(abi_check::Types<T...>) { (check_##name##_in<T>(), ...); }(Counterparts()); \
  }                                                                                            \
  static_assert(true)

// The headers redefine some names to later versions, while the library keeps the old function under them.
#define ABI_CHECK_FUNCTIONS(Signature, names, ...)                                         \
  static_assert(std::string_view(names) == #__VA_ARGS__, "use the name with its version"); \
  static_assert(abi_check::check_functions<Signature>(__VA_ARGS__))
// NOLINTEND(bugprone-macro-parentheses,readability-identifier-naming)

#include "device/gpu/cublas_abi.hpp"
#include "device/gpu/fault_names.hpp"
#include "device/gpu/nccl_abi.hpp"
#include "device/gpu/nvml_abi.hpp"
#include "device/gpu/tool_abi.hpp"

namespace fullwarp::gpu {

static_assert(has_word(" cuInit, cuInit_v2,", "cuInit_v2") && !has_word(" cuInit_v2,", "cuInit"));

// These tables are indexed by NVML's values.
using namespace std::string_view_literals;
static_assert(kRecoveryActions[NVML_GPU_RECOVERY_ACTION_NONE] == "None"sv);
static_assert(kRecoveryActions[NVML_GPU_RECOVERY_ACTION_GPU_RESET] == "Reset"sv);
static_assert(kRecoveryActions[NVML_GPU_RECOVERY_ACTION_NODE_REBOOT] == "Reboot"sv);
static_assert(kRecoveryActions[NVML_GPU_RECOVERY_ACTION_DRAIN_P2P] == "Drain P2P"sv);
static_assert(kRecoveryActions[NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET] == "Drain and Reset"sv);
static_assert(kRecoveryActions[NVML_GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN] == "Recover IMEX Domain"sv);
static_assert(kRecoveryActions[NVML_GPU_RECOVERY_ACTION_BUS_RESET] == "Bus Reset"sv);
static_assert(kRecoveryActions[NVML_GPU_RECOVERY_ACTION_SYSTEM_REBOOT] == "System Reboot"sv);
static_assert(kComputeModes[NVML_COMPUTEMODE_DEFAULT] == "Default"sv);
static_assert(kComputeModes[NVML_COMPUTEMODE_EXCLUSIVE_THREAD] == "Exclusive_Thread"sv);
static_assert(kComputeModes[NVML_COMPUTEMODE_PROHIBITED] == "Prohibited"sv);
static_assert(kComputeModes[NVML_COMPUTEMODE_EXCLUSIVE_PROCESS] == "Exclusive_Process"sv);
static_assert(kFabricStates[NVML_GPU_FABRIC_STATE_NOT_SUPPORTED] == "Not Supported"sv);
static_assert(kFabricStates[NVML_GPU_FABRIC_STATE_NOT_STARTED] == "Not Started"sv);
static_assert(kFabricStates[NVML_GPU_FABRIC_STATE_IN_PROGRESS] == "In Progress"sv);
static_assert(kFabricStates[NVML_GPU_FABRIC_STATE_COMPLETED] == "Completed"sv);

}  // namespace fullwarp::gpu
