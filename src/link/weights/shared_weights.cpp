#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <thread>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "fullwarp/link/weights.hpp"
#include "link/weights/weights_copy.hpp"

namespace fullwarp::link {
namespace {

using namespace std::chrono_literals;

CloseOnForkDescriptor take_name(std::string_view name, const OnWait& on_wait) {
  for (const Deadline deadline = Clock::now() + 10s; Clock::now() < deadline;
       std::this_thread::sleep_for(1ms)) {
    if (CloseOnForkDescriptor listener = kWeightsSockets.try_to_listen(name); listener.is_open())
      return listener;
    if (const auto answer = ask_sharer(name, WeightsRequest::kTakeOver, deadline, on_wait)) {
      // A connection then shows this process as its peer.
      ::listen(answer->descriptors[0].get(), SOMAXCONN);
      return CloseOnForkDescriptor::copy_of(answer->descriptors[0]);
    }
  }
  throw TimedOut(fmt::format("another program holds the name {}, and does not answer", quote(name)));
}

}  // namespace

class SharedWeights::Server {
 public:
  Server(std::string_view name, WeightsCopy copy, const OnWait& on_wait)
      : description(copy.description), stop_(::eventfd(0, EFD_CLOEXEC)) {
    if (!stop_.is_open()) throw Error(std::string("cannot share the weights: ") + std::strerror(errno));
    thread_ = std::thread([this, listener = take_name(name, on_wait), copy = std::move(copy)]() mutable {
      serve(listener, copy);
      listener = {};
      copy = {};
      const std::scoped_lock lock(mutex_);
      has_ended_ = true;
      ended_.notify_all();
    });
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  ~Server() {
    stop();
    thread_.join();
  }

  void stop() const { ::eventfd_write(stop_.get(), 1); }

  bool wait_until_ended(Deadline deadline) {
    std::unique_lock lock(mutex_);
    return ended_.wait_until(lock, deadline, [&] { return has_ended_; });
  }

  const ForkGuard fork_guard;
  const WeightsReply description;

 private:
  void serve(const CloseOnForkDescriptor& listener, const WeightsCopy& copy) const {
    for (bool is_replaced = false; !is_replaced;) {
      std::array watched{pollfd{stop_.get(), POLLIN, 0}, pollfd{listener.get(), POLLIN, 0}};
      ::poll(watched.data(), watched.size(), -1);
      if (watched[0].revents != 0) return;
      const CloseOnForkDescriptor socket = accept_from(listener);
      // This process may be out of files. No descriptor signals the end of that.
      if (!socket.is_open()) std::this_thread::sleep_for(20ms);
      // After an error the socket is closed, and the other end asks again.
      if (peer_of(socket).is_same_user)
        static_cast<void>(attempt([&] { is_replaced = answer(socket, listener, copy); }));
    }
  }

  /// True if it has passed the name on.
  [[nodiscard]] bool answer(const CloseOnForkDescriptor& socket, const CloseOnForkDescriptor& listener,
                            const WeightsCopy& copy) const {
    WeightsRequest request;
    const ReceivedPacket received = receive_packet(socket, writable_bytes_of(request), 500ms);
    if (received.kind != ReceivedPacket::Kind::packet) return false;
    std::vector<int> descriptors;
    if (received.has_expected_size && request.version == kWeightsVersion)
      descriptors = request.purpose == WeightsRequest::kTakeOver
                        ? std::vector{listener.get()}
                        : std::vector{copy.manifest.get(), copy.memory.get()};
    return send_packet(socket, bytes_of(description), descriptors) == 0 && descriptors.size() == 1;
  }

  Descriptor stop_;
  std::mutex mutex_;
  std::condition_variable ended_;
  bool has_ended_ = false;
  std::thread thread_;
};

SharedWeights::SharedWeights(std::unique_ptr<Server> server) : server_(std::move(server)) {}

SharedWeights::SharedWeights(std::string_view name, std::span<const NamedTensor> tensors, Device device,
                             Bytes bytes, Stream stream, const OnWait& on_wait)
    : server_(std::make_unique<Server>(name, copy_tensors(name, tensors, device, bytes, stream, on_wait),
                                       on_wait)) {}

SharedWeights SharedWeights::from_safetensors(std::string_view name, const std::filesystem::path& path,
                                              Device device, const OnWait& on_wait) {
  return SharedWeights(std::make_unique<Server>(name, copy_checkpoint(name, path, device, on_wait), on_wait));
}

SharedWeights::SharedWeights(SharedWeights&&) noexcept = default;

SharedWeights::~SharedWeights() {
  if (server_ && !server_->fork_guard.is_same_process()) leak(server_);
}

std::size_t SharedWeights::bytes() const { return server_->description.memory_bytes; }

bool SharedWeights::wait_until_ended(std::chrono::nanoseconds timeout) const {
  server_->fork_guard.require_same_process("a sharer");
  return server_->wait_until_ended(deadline_after(timeout));
}

void SharedWeights::close() {
  if (!server_->fork_guard.is_same_process()) return;
  server_->stop();
  server_->wait_until_ended(Deadline::max());
}

}  // namespace fullwarp::link
