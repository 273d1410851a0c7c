// The stand-in driver's streams, events and green contexts. Work ends at once, so a stream is only what it is
// known to follow; and a launch that would break the job's order aborts the job.
#include "support/fake_streams.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <utility>

#include "device/gpu/tool_abi.hpp"
#include "support/fake_cuda.hpp"

namespace {

namespace tool = fullwarp::gpu::abi;

constexpr unsigned kWholeDevice = 80;

/// A stream, an event, a description or a green context.
struct Handle {
  unsigned multiprocessors = kWholeDevice;
  /// The count of launches that it is known to follow.
  std::int64_t follows = 0;
};

Handle legacy_stream;
std::int64_t launches_so_far = 0;
std::map<unsigned, int> launches_by_size;

Handle& handle_at(void* pointer) {
  return pointer == nullptr || pointer == tool::kLegacyStream ? legacy_stream
                                                              : *static_cast<Handle*>(pointer);
}

int make_handle(void** made, unsigned multiprocessors = kWholeDevice) {
  *made = new Handle{multiprocessors};
  return 0;
}

}  // namespace

void* fake_primary_context() { return &legacy_stream; }

void fake_enqueue(void* stream) {
  if (std::exchange(handle_at(stream).follows, launches_so_far + 1) != launches_so_far) std::abort();
  ++launches_so_far;
  ++launches_by_size[handle_at(stream).multiprocessors];
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

void fake_print_launches() {
  if (legacy_stream.follows != launches_so_far) std::abort();
  for (const auto& [size, launches] : std::exchange(launches_by_size, {}))
    std::printf("%u:%d ", size, launches);
  std::puts("");
  static_cast<void>(std::fflush(stdout));
}

int cuFuncGetAttribute(int* value, tool::FunctionAttribute which, void* /*function*/) {
  *value = which == tool::FunctionAttribute::registers ? 32 : 0;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  *context = fake_primary_context();
  return 0;
}

int cuDeviceGetDevResource(int /*device*/, tool::Multiprocessors* whole, int /*type*/) {
  whole->count = kWholeDevice;
  return std::getenv("FAKE_CUDA_HAS_NO_GREEN_CONTEXTS") == nullptr ? 0 : 801;
}

int cuDevSmResourceSplitByCount(tool::Multiprocessors* groups, unsigned* count,
                                const tool::Multiprocessors* whole, void* /*rest*/, unsigned /*flags*/,
                                unsigned size) {
  *count = std::min(*count, whole->count / size);
  for (unsigned group = 0; group < *count; ++group) groups[group].count = size;
  return 0;
}

int cuDevResourceGenerateDesc(void** description, const tool::Multiprocessors* groups, unsigned count) {
  return make_handle(description, count * groups->count);
}

int cuGreenCtxCreate(void** green, void* description) {
  return make_handle(green, handle_at(description).multiprocessors);
}
int cuGreenCtxStreamCreate(void** stream, void* green) {
  return make_handle(stream, handle_at(green).multiprocessors);
}
int cuEventCreate(void** event) { return make_handle(event); }

int cuEventRecord(void* event, void* stream) {
  handle_at(event).follows = handle_at(stream).follows;
  return 0;
}

int cuStreamWaitEvent(void* stream, void* event) {
  handle_at(stream).follows = std::max(handle_at(stream).follows, handle_at(event).follows);
  return 0;
}

int cuEventQuery() { return std::getenv("FAKE_CUDA_STALLS") == nullptr ? 0 : tool::kNotReady; }

// The caller's outputs start at 0, which will do.
int cuStreamIsCapturing() { return 0; }
int cuStreamGetPriority() { return 0; }
int cuThreadExchangeStreamCaptureMode() { return 0; }
int cuCtxFromGreenCtx() { return 0; }
int cuCtxPushCurrent_v2() { return 0; }
int cuCtxPopCurrent_v2() { return 0; }
int cuDevicePrimaryCtxRelease_v2() { return 0; }
}
// NOLINTEND(readability-identifier-naming)
