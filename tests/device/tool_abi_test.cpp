#include "device/gpu/tool_abi.hpp"

#include <gtest/gtest.h>

#if __has_include(<cupti.h>)
#include <cuda.h>
#include <cupti.h>
#endif

namespace fullwarp::gpu::abi {
namespace {

#if defined(CUPTI_API_VERSION) && CUDA_VERSION >= 13000

template <class Ours, class Theirs>
constexpr bool same(Ours ours, Theirs theirs) {
  return static_cast<std::int64_t>(ours) == static_cast<std::int64_t>(theirs);
}

#define SAME_PLACE(Ours, ours, Theirs, theirs) static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs))
#define SAME_CALL(ours, theirs) static_assert(same(DriverCall::ours, CUPTI_DRIVER_TRACE_CBID_##theirs))
#define SAME_LAUNCH_ATTRIBUTE(ours, theirs) \
  static_assert(same(LaunchAttribute::Id::ours, CU_LAUNCH_ATTRIBUTE_##theirs))
#define SAME_ATTRIBUTE(ours, theirs) static_assert(same(Attribute::ours, CU_DEVICE_ATTRIBUTE_##theirs))

SAME_PLACE(KernelActivity, registers_per_thread, CUpti_ActivityKernel10, registersPerThread);
SAME_PLACE(KernelActivity, start, CUpti_ActivityKernel10, start);
SAME_PLACE(KernelActivity, stream, CUpti_ActivityKernel10, streamId);
SAME_PLACE(KernelActivity, block, CUpti_ActivityKernel10, blockX);
SAME_PLACE(KernelActivity, dynamic_shared_bytes, CUpti_ActivityKernel10, dynamicSharedMemory);
SAME_PLACE(KernelActivity, name, CUpti_ActivityKernel10, name);
SAME_PLACE(KernelActivity, name, CUpti_ActivityKernel9, name);
SAME_PLACE(KernelActivity, graph_node, CUpti_ActivityKernel9, graphNodeId);
SAME_PLACE(KernelActivity, cluster_width, CUpti_ActivityKernel9, clusterX);
SAME_PLACE(KernelActivity, cluster_width, CUpti_ActivityKernel10, clusterX);
SAME_PLACE(TransferActivity, bytes, CUpti_ActivityMemcpy6, bytes);
SAME_PLACE(TransferActivity, stream, CUpti_ActivityMemcpy5, streamId);
SAME_PLACE(TransferActivity, stream, CUpti_ActivityMemset4, streamId);
SAME_PLACE(TransferActivity, stream, CUpti_ActivityMemcpyPtoP4, streamId);
SAME_PLACE(ApiCall, arguments, CUpti_CallbackData, functionParams);
SAME_PLACE(ApiCall, result, CUpti_CallbackData, functionReturnValue);
SAME_PLACE(ApiCall, symbol, CUpti_CallbackData, symbolName);
SAME_PLACE(ApiCall, context, CUpti_CallbackData, context);
SAME_PLACE(LaunchSize, block, CUlaunchConfig, blockDimX);
SAME_PLACE(LaunchSize, shared_bytes, CUlaunchConfig, sharedMemBytes);
SAME_PLACE(LaunchConfiguration, stream, CUlaunchConfig, hStream);
SAME_PLACE(LaunchConfiguration, attribute_count, CUlaunchConfig, numAttrs);
SAME_PLACE(LaunchAttribute, value, CUlaunchAttribute, value);
SAME_PLACE(PlainLaunch, stream, cuLaunchKernel_params, hStream);
SAME_PLACE(PlainLaunch, stream, cuLaunchCooperativeKernel_params, hStream);
SAME_PLACE(ConfiguredLaunch, function, cuLaunchKernelEx_params, f);
SAME_PLACE(GraphLaunch, stream, cuGraphLaunch_params, hStream);
SAME_PLACE(Multiprocessors, count, CUdevResource, sm.smCount);

SAME_CALL(create_context_v2, cuCtxCreate_v2);
SAME_CALL(create_context_v3, cuCtxCreate_v3);
SAME_CALL(create_context_v4, cuCtxCreate_v4);
SAME_CALL(allocate, cuMemAlloc_v2);
SAME_CALL(allocate_pitched, cuMemAllocPitch_v2);
SAME_CALL(allocate_managed, cuMemAllocManaged);
SAME_CALL(allocate_async, cuMemAllocAsync);
SAME_CALL(allocate_async_per_thread, cuMemAllocAsync_ptsz);
SAME_CALL(allocate_from_pool, cuMemAllocFromPoolAsync);
SAME_CALL(allocate_from_pool_per_thread, cuMemAllocFromPoolAsync_ptsz);
SAME_CALL(free, cuMemFree_v2);
SAME_CALL(free_async, cuMemFreeAsync);
SAME_CALL(free_async_per_thread, cuMemFreeAsync_ptsz);
SAME_CALL(create_physical, cuMemCreate);
SAME_CALL(map, cuMemMap);
SAME_CALL(unmap, cuMemUnmap);
SAME_CALL(reset_device_v1, cuDevicePrimaryCtxReset);
SAME_CALL(reset_device, cuDevicePrimaryCtxReset_v2);
SAME_CALL(set_context, cuCtxSetCurrent);
SAME_CALL(push_context, cuCtxPushCurrent_v2);
SAME_CALL(launch, cuLaunchKernel);
SAME_CALL(launch_per_thread, cuLaunchKernel_ptsz);
SAME_CALL(launch_configured, cuLaunchKernelEx);
SAME_CALL(launch_configured_per_thread, cuLaunchKernelEx_ptsz);
SAME_CALL(launch_cooperative, cuLaunchCooperativeKernel);
SAME_CALL(launch_cooperative_per_thread, cuLaunchCooperativeKernel_ptsz);
SAME_CALL(launch_graph, cuGraphLaunch);
SAME_CALL(launch_graph_per_thread, cuGraphLaunch_ptsz);

SAME_ATTRIBUTE(multiprocessors, MULTIPROCESSOR_COUNT);
SAME_ATTRIBUTE(threads_per_multiprocessor, MAX_THREADS_PER_MULTIPROCESSOR);
SAME_ATTRIBUTE(shared_bytes_per_multiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
SAME_ATTRIBUTE(registers_per_multiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR);
SAME_ATTRIBUTE(blocks_per_multiprocessor, MAX_BLOCKS_PER_MULTIPROCESSOR);
SAME_ATTRIBUTE(reserved_shared_bytes_per_block, RESERVED_SHARED_MEMORY_PER_BLOCK);
SAME_ATTRIBUTE(mps_enabled, MPS_ENABLED);

SAME_LAUNCH_ATTRIBUTE(ignored, IGNORE);
SAME_LAUNCH_ATTRIBUTE(access_policy, ACCESS_POLICY_WINDOW);
SAME_LAUNCH_ATTRIBUTE(cooperative, COOPERATIVE);
SAME_LAUNCH_ATTRIBUTE(cluster_size, CLUSTER_DIMENSION);
SAME_LAUNCH_ATTRIBUTE(cluster_scheduling, CLUSTER_SCHEDULING_POLICY_PREFERENCE);
SAME_LAUNCH_ATTRIBUTE(early_start, PROGRAMMATIC_STREAM_SERIALIZATION);
SAME_LAUNCH_ATTRIBUTE(priority, PRIORITY);
SAME_LAUNCH_ATTRIBUTE(sync_domain_map, MEM_SYNC_DOMAIN_MAP);
SAME_LAUNCH_ATTRIBUTE(sync_domain, MEM_SYNC_DOMAIN);
SAME_LAUNCH_ATTRIBUTE(preferred_cluster_size, PREFERRED_CLUSTER_DIMENSION);
SAME_LAUNCH_ATTRIBUTE(shared_carveout, PREFERRED_SHARED_MEMORY_CARVEOUT);

static_assert(same(FunctionAttribute::shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
static_assert(same(FunctionAttribute::registers, CU_FUNC_ATTRIBUTE_NUM_REGS));
static_assert(same(FunctionAttribute::cluster_width, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH));
static_assert(same(kNotReady, CUDA_ERROR_NOT_READY) && same(kRelaxedCapture, CU_STREAM_CAPTURE_MODE_RELAXED));
static_assert(same(kNonBlockingStream, CU_STREAM_NON_BLOCKING) &&
              same(kEventWithoutTiming, CU_EVENT_DISABLE_TIMING));

TEST(ToolAbi, AgreesWithNvidiasHeaders) {
  EXPECT_EQ(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(sizeof(LaunchConfiguration), sizeof(CUlaunchConfig));
  EXPECT_EQ(kLegacyStream, CU_STREAM_LEGACY);
  EXPECT_EQ(kPerThreadStream, CU_STREAM_PER_THREAD);
  EXPECT_EQ(sizeof(Multiprocessors), sizeof(CUdevResource));
  EXPECT_TRUE(same(Activity::kernel, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) &&
              same(Activity::copy, CUPTI_ACTIVITY_KIND_MEMCPY));
  EXPECT_TRUE(same(Activity::fill, CUPTI_ACTIVITY_KIND_MEMSET) &&
              same(Activity::peer_copy, CUPTI_ACTIVITY_KIND_MEMCPY2));
  EXPECT_TRUE(same(kMultipleSubscribers, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED));
  EXPECT_TRUE(same(kRuntimeDeviceReset, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020));
}

#else

TEST(ToolAbi, AgreesWithNvidiasHeaders) { GTEST_SKIP() << "it needs the headers of CUPTI 13"; }

#endif

}  // namespace
}  // namespace fullwarp::gpu::abi
