#include "jobs/agent/confinement.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <utility>
#include <vector>

#include "fullwarp/core/error.hpp"

namespace fullwarp::jobs::agent {
namespace {

// Our own calls to the driver come back to us as callbacks.
thread_local bool is_switching = false;

}  // namespace

Confinement::Confinement(const std::string& partition)
    : get_current_(driver().function<void**>("cuCtxGetCurrent")),
      set_current_(driver().function<void*>("cuCtxSetCurrent")) {
  const char* next = partition.c_str();
  for (unsigned* number : {&index_, &count_, &size_}) {
    char* end = nullptr;
    *number = static_cast<unsigned>(std::strtoul(next, &end, 10));
    next = end;
  }
}

std::span<const abi::DriverCall> Confinement::watched_calls() {
  using enum abi::DriverCall;
  static constexpr std::array kCalls{set_context, push_context, create_context_v2, create_context_v3,
                                     create_context_v4};
  return kCalls;
}

void Confinement::on_runtime_call(std::uint32_t id, const abi::ApiCall& call) {
  if (id != abi::kRuntimeDeviceReset) {
    // A thread without a context would get the primary one inside the call.
    enter(call.has_returned == 0);
  } else if (call.has_returned == 0) {
    release();
  }
}

void Confinement::on_driver_call(abi::DriverCall id) {
  using enum abi::DriverCall;
  if (id == set_context || id == push_context) enter(false);
  if (id == create_context_v2 || id == create_context_v3 || id == create_context_v4)
    note_unconfined("it makes a context of its own");
}

void Confinement::enter(bool even_without_a_context) {
  if (is_switching || stopped_) return;
  void* current = nullptr;
  if (get_current_(&current) != abi::kSuccess) return;
  if (current == nullptr ? !even_without_a_context : current == context_) return;
  is_switching = true;
  const std::scoped_lock lock(mutex_);
  try {
    if (green_ == nullptr) create();
    if (current == nullptr || current == primary_) set_current_(context_);
  } catch (const Error& error) {
    why_not_ = error.what();
    stopped_ = true;
  }
  is_switching = false;
}

void Confinement::create() {
  const Library& cuda = driver();
  abi::Multiprocessors whole{};
  std::vector<abi::Multiprocessors> parts(count_);
  unsigned made = count_;
  cuda.must("cuDevicePrimaryCtxRetain", &primary_, kOwnDevice);
  cuda.must("cuDeviceGetDevResource", kOwnDevice, &whole, abi::kMultiprocessorResource);
  // Every process makes the same split, and so agrees on which multiprocessors are whose.
  cuda.must("cuDevSmResourceSplitByCount", parts.data(), &made, &whole, static_cast<void*>(nullptr), 0U,
            size_);
  if (index_ >= made)
    throw Unsupported(fmt::format("the device splits into only {} parts of {}", made, size_));
  void* description = nullptr;
  void* context = nullptr;
  cuda.must("cuDevResourceGenerateDesc", &description, &parts[index_], 1U);
  cuda.must("cuGreenCtxCreate", &green_, description, kOwnDevice, abi::kGreenDefaultStream);
  cuda.must("cuCtxFromGreenCtx", &context, green_);
  context_ = context;
  multiprocessors_ = parts[index_].count;
}

void Confinement::release() {
  const std::scoped_lock lock(mutex_);
  if (green_ == nullptr || stopped_) return;
  is_switching = true;
  set_current_(primary_);
  driver().call("cuGreenCtxDestroy", std::exchange(green_, nullptr));
  driver().call("cuDevicePrimaryCtxRelease_v2", kOwnDevice);
  context_ = nullptr;
  is_switching = false;
}

void Confinement::note_unconfined(const std::string& why) {
  const std::scoped_lock lock(mutex_);
  why_not_ = why;
}

void Confinement::report(ProcessStatus& status) {
  const std::scoped_lock lock(mutex_);
  status.partition_multiprocessors = multiprocessors_;
  if (why_not_) status.why_not_confined = why_not_;
}

}  // namespace fullwarp::jobs::agent
