#include "jobs/agent/lanes.hpp"

#include "fullwarp/core/error.hpp"

namespace fullwarp::jobs::agent {

Lanes::Lanes() {
  // The least that Hopper allows.
  constexpr unsigned kPerGroup = 8;
  abi::Multiprocessors whole{};
  driver().must("cuDeviceGetDevResource", kOwnDevice, &whole, abi::kMultiprocessorResource);
  groups_.resize(whole.count / kPerGroup + 1);
  auto made = static_cast<unsigned>(groups_.size());
  driver().must("cuDevSmResourceSplitByCount", groups_.data(), &made, &whole, static_cast<void*>(nullptr), 0U,
                kPerGroup);
  if (made < 2) throw Unsupported("the device is too small to divide");
  layout_ = {static_cast<int>(whole.count), static_cast<int>(groups_.front().count), static_cast<int>(made)};
}

Lanes::~Lanes() {
  for (const Branch& branch : branches_) {
    driver().call("cuEventDestroy_v2", branch.joined);
    driver().call("cuStreamDestroy_v2", branch.stream);
  }
  for (const auto& [lane, green] : green_contexts_) driver().call("cuGreenCtxDestroy", green);
}

Lanes::Branch Lanes::new_branch(int lane, int priority) {
  const Library& cuda = driver();
  const std::scoped_lock lock(mutex_);
  if (!green_contexts_.contains(lane)) {
    void* description = nullptr;
    void* made = nullptr;
    cuda.must("cuDevResourceGenerateDesc", &description, groups_.data(), static_cast<unsigned>(lane));
    cuda.must("cuGreenCtxCreate", &made, description, kOwnDevice, abi::kGreenDefaultStream);
    green_contexts_[lane] = made;
  }
  void* green = green_contexts_[lane];
  Branch branch;
  void* context = nullptr;
  cuda.must("cuGreenCtxStreamCreate", &branch.stream, green, abi::kNonBlockingStream, priority);
  // An event belongs to the context that is current when it is made.
  cuda.must("cuCtxFromGreenCtx", &context, green);
  cuda.must("cuCtxPushCurrent_v2", context);
  const int status = cuda.call("cuEventCreate", &branch.joined, abi::kEventWithoutTiming);
  cuda.must("cuCtxPopCurrent_v2", &context);
  Library::check("cuEventCreate", status);
  return branches_.emplace_back(branch);
}

}  // namespace fullwarp::jobs::agent
