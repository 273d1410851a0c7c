#include "gpu_simulator/timeline.hpp"

namespace fullwarp::simulator {

OperationHandle Timeline::start(std::function<void()> effect) {
  auto operation = std::make_shared<Operation>(Operation{site, std::move(effect)});
  schedule(operation);
  return operation;
}

OperationHandle Timeline::start_awaited(std::function<void()> effect) {
  auto operation = std::make_shared<Operation>(Operation{site, std::move(effect)});
  if (random_below(2) == 0) schedule(operation);
  return operation;
}

void Timeline::schedule(const OperationHandle& operation) {
  // From an eighth of a round of all warps to 256 rounds, each order of magnitude as likely as the others.
  const std::uint64_t longest = (warps << random_below(12)) / 8;
  queue_.push({now_ + random_below(longest + 1), operation});
}

void Timeline::complete(Operation& operation) {
  if (!operation.effect) return;
  const Site caller = std::exchange(site, operation.site);
  std::exchange(operation.effect, nullptr)();
  site = caller;
}

void Timeline::tick() {
  ++now_;
  ++ticks_without_progress;
  while (!queue_.empty() && queue_.top().due <= now_) {
    const OperationHandle operation = queue_.top().operation;
    queue_.pop();
    complete(*operation);
  }
}

bool Timeline::skip_to_next_operation() {
  while (!queue_.empty() && !queue_.top().operation->effect) queue_.pop();
  if (queue_.empty()) return false;
  now_ = std::max(now_, queue_.top().due);
  tick();
  return true;
}

void CommitGroups::wait(Timeline& timeline, std::size_t still_pending) {
  while (committed.size() > still_pending) {
    for (const OperationHandle& operation : committed.front()) timeline.complete(*operation);
    committed.erase(committed.begin());
  }
}

}  // namespace fullwarp::simulator
