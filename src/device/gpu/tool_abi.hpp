#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// The little of CUPTI's and the driver's C interfaces that the injected agent uses. It is declared here so
// that one agent serves whichever CUPTI a job brings, and builds without a toolkit. Later versions of each
// record only add to its end. tests/gpu/tool_abi_test.cpp holds this against NVIDIA's headers.
namespace fullwarp::gpu::abi {

inline constexpr int kSuccess = 0;
inline constexpr int kOutOfMemory = 2;
inline constexpr int kMultipleSubscribers = 39;
inline constexpr int kNotReady = 600;

// NOLINTNEXTLINE(performance-enum-size): CUPTI stores 32 bits.
enum class Activity : std::uint32_t { copy = 1, fill = 2, kernel = 10, peer_copy = 22 };
inline constexpr std::uint32_t kFlushUnfinishedToo = 1;

struct KernelActivity {
  Activity kind;
  std::uint16_t cache_settings, registers_per_thread;
  std::uint64_t partitioned_cache_settings;
  std::uint64_t start, end, completed;
  std::uint32_t device, context, stream;
  std::array<std::int32_t, 3> grid, block;
  std::int32_t static_shared_bytes, dynamic_shared_bytes;
  std::uint32_t local_bytes_per_thread, local_bytes, correlation;
  std::int64_t grid_id;
  const char* name;
  std::array<std::uint64_t, 4> unread;
  /// 0 unless a graph launched it.
  std::uint64_t graph_node;
  std::array<std::uint64_t, 3> also_unread;
  /// 0 unless it runs in clusters.
  std::uint32_t cluster_width;
};

/// How the records of copies and of fills begin.
struct TransferActivity {
  Activity kind;
  std::uint32_t details;
  std::uint64_t bytes, start, end;
  std::uint32_t device, context, stream;
};

// NOLINTNEXTLINE(performance-enum-size): CUPTI passes 32 bits.
enum class Domain : std::uint32_t { driver = 1, runtime = 2 };

// NOLINTNEXTLINE(performance-enum-size): CUPTI passes 32 bits.
enum class DriverCall : std::uint32_t {
  load_module = 18,
  load_module_data = 19,
  load_module_data_with_options = 20,
  load_fat_binary = 21,
  module_function = 23,
  create_context_v2 = 235,
  allocate = 243,
  allocate_pitched = 244,
  free = 245,
  set_context = 303,
  launch = 307,
  push_context = 323,
  allocate_managed = 371,
  retain_primary_context = 386,
  reset_device_v1 = 389,
  launch_per_thread = 442,
  launch_cooperative = 477,
  launch_cooperative_per_thread = 478,
  launch_graph = 514,
  launch_graph_per_thread = 515,
  reset_device = 545,
  create_physical = 549,
  map = 551,
  unmap = 552,
  allocate_async = 598,
  allocate_async_per_thread = 599,
  free_async = 600,
  free_async_per_thread = 601,
  allocate_from_pool = 611,
  allocate_from_pool_per_thread = 612,
  create_context_v3 = 645,
  launch_configured = 652,
  launch_configured_per_thread = 653,
  load_library_data = 678,
  load_library_file = 679,
  library_module = 682,
  kernel_function = 683,
  create_context_v4 = 757,
};
inline constexpr std::uint32_t kRuntimeDeviceReset = 164;

struct ApiCall {
  /// 0 on entry, 1 on return.
  std::uint32_t has_returned;
  const char* function;
  /// The arguments, laid out as a struct.
  const void* arguments;
  const int* result;
  /// For a launch, the kernel's name.
  const char* symbol;
  void* context;
};

struct LaunchSize {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
};

struct LaunchAttribute {
  // NOLINTNEXTLINE(performance-enum-size): the driver takes an int.
  enum class Id : int {
    ignored = 0,
    access_policy = 1,
    cooperative = 2,
    cluster_size = 4,
    cluster_scheduling = 5,
    early_start = 6,
    priority = 8,
    sync_domain_map = 9,
    sync_domain = 10,
    preferred_cluster_size = 11,
    shared_carveout = 14,
  };

  Id id;
  /// How its value begins.
  alignas(8) int value;
  std::array<std::uint8_t, 60> more;
};

struct LaunchConfiguration {
  LaunchSize size;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

// How the arguments of cuLaunchKernel and cuLaunchCooperativeKernel, cuLaunchKernelEx and cuGraphLaunch
// begin.
struct PlainLaunch {
  void* function;
  LaunchSize size;
  void* stream;
};
struct ConfiguredLaunch {
  const LaunchConfiguration* configuration;
  void* function;
};
struct GraphLaunch {
  void *graph, *stream;
};

// NOLINTBEGIN(performance-no-int-to-ptr): the driver's handles for the default streams.
inline void* const kLegacyStream = reinterpret_cast<void*>(1);
inline void* const kPerThreadStream = reinterpret_cast<void*>(2);
// NOLINTEND(performance-no-int-to-ptr)
inline constexpr unsigned kNonBlockingStream = 1;
inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr int kRelaxedCapture = 2;

// NOLINTNEXTLINE(performance-enum-size): the driver takes an int.
enum class FunctionAttribute : int { shared_bytes = 1, registers = 4, cluster_width = 11 };

using OnCall = void(void* user, Domain domain, std::uint32_t id, const ApiCall* call);
using OnBufferWanted = void(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records);
using OnBufferFilled = void(void* context, std::uint32_t stream, std::uint8_t* buffer, std::size_t bytes,
                            std::size_t used_bytes);

// NOLINTNEXTLINE(performance-enum-size): the driver takes an int.
enum class Attribute : int {
  multiprocessors = 16,
  threads_per_multiprocessor = 39,
  shared_bytes_per_multiprocessor = 81,
  registers_per_multiprocessor = 82,
  blocks_per_multiprocessor = 106,
  reserved_shared_bytes_per_block = 111,
  mps_enabled = 133,
};

/// CUdevResource, for multiprocessors.
struct alignas(8) Multiprocessors {
  std::array<std::uint8_t, 96> internal;
  unsigned count;
  std::array<std::uint8_t, 44> more;
};
inline constexpr int kMultiprocessorResource = 1;
inline constexpr unsigned kGreenDefaultStream = 1;

}  // namespace fullwarp::gpu::abi
