// The runtime's functions that the library names and the simulator lacks. Without one of them, the linker
// takes the real runtime too, and reports multiple definitions.
#include <driver_types.h>

#define FULLWARP_LACKS(name) \
  cudaError_t name() { return cudaErrorNotSupported; }

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
FULLWARP_LACKS(__cudaGetKernel)
FULLWARP_LACKS(__cudaInitModule)
FULLWARP_LACKS(__cudaLaunchKernel)
FULLWARP_LACKS(__cudaPopCallConfiguration)
FULLWARP_LACKS(cudaDeviceCanAccessPeer)
FULLWARP_LACKS(cudaDeviceDisablePeerAccess)
FULLWARP_LACKS(cudaDeviceEnablePeerAccess)
FULLWARP_LACKS(cudaEventCreate)
FULLWARP_LACKS(cudaEventCreateWithFlags)
FULLWARP_LACKS(cudaEventDestroy)
FULLWARP_LACKS(cudaEventElapsedTime)
FULLWARP_LACKS(cudaEventRecord)
FULLWARP_LACKS(cudaEventSynchronize)
FULLWARP_LACKS(cudaGraphDestroy)
FULLWARP_LACKS(cudaGraphExecDestroy)
FULLWARP_LACKS(cudaGraphInstantiateWithFlags)
FULLWARP_LACKS(cudaGraphLaunch)
FULLWARP_LACKS(cudaGraphUpload)
FULLWARP_LACKS(cudaHostRegister)
FULLWARP_LACKS(cudaHostUnregister)
FULLWARP_LACKS(cudaStreamBeginCapture)
FULLWARP_LACKS(cudaStreamEndCapture)
FULLWARP_LACKS(cudaStreamWaitEvent)
}
// NOLINTEND(readability-identifier-naming)
