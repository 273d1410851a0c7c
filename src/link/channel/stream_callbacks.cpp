#include "link/channel/stream_callbacks.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <vector>

#include "device/gpu/build_info.hpp"
#include "device/gpu/ordering.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::link {

struct StreamCallbacks::CallbackQueue {
  struct PendingCallback {
    /// Each waits for one stream.
    std::vector<std::function<void()>> waits;
    Action action;
    std::exception_ptr error{};
  };

  void add_wait([[maybe_unused]] Stream stream, [[maybe_unused]] PendingCallback& task) const {
    if constexpr (gpu::kBuiltWithCuda) {
      const bool is_capturing = gpu::is_capturing(stream);
      if (!is_capturing && gpu::is_idle(device, stream)) return;
      const auto mark = std::make_shared<gpu::OrderingEvent>(device);
      if (!is_capturing) mark->place_after(stream);
      task.waits.emplace_back([mark, stream, is_capturing] {
        // A mark would become part of the graph.
        while (is_capturing && gpu::is_capturing(stream))
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        if (is_capturing) mark->place_after(stream);
        mark->wait();
      });
    }
  }

  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return is_ending || !tasks.empty(); });
      if (tasks.empty()) return;
      PendingCallback task = std::move(tasks.front());
      lock.unlock();
      try {
        for (const auto& wait : task.waits) wait();
      } catch (const Error&) {
        task.error = std::current_exception();
      }
      task.action(task.error);
      task = {};
      lock.lock();
      // Only now, so that a later action cannot pass this one.
      tasks.pop_front();
    }
  }

  int device = 0;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<PendingCallback> tasks;
  bool is_ending = false;
};

StreamCallbacks::StreamCallbacks(int device) : queue_(std::make_shared<CallbackQueue>()) {
  queue_->device = device;
  thread_ = std::thread([queue = queue_] { queue->serve(); });
}

StreamCallbacks::~StreamCallbacks() {
  {
    const std::scoped_lock lock(queue_->mutex);
    queue_->is_ending = true;
    queue_->changed.notify_all();
  }
  thread_.get_id() == std::this_thread::get_id() ? thread_.detach() : thread_.join();
}

void StreamCallbacks::run(std::span<const Stream> streams, Action action) {
  CallbackQueue::PendingCallback task{{}, std::move(action)};
  try {
    for (Stream stream : streams) queue_->add_wait(stream, task);
  } catch (const Error&) {
    task.error = std::current_exception();
  }
  std::unique_lock lock(queue_->mutex);
  if (task.waits.empty() && queue_->tasks.empty()) {
    lock.unlock();
    task.action(task.error);
    return;
  }
  queue_->tasks.push_back(std::move(task));
  queue_->changed.notify_all();
}

}  // namespace fullwarp::link
