#include "link/fork.hpp"

#include <fcntl.h>
#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <mutex>
#include <string>
#include <vector>

#include "fullwarp/core/error.hpp"

namespace fullwarp::link {
namespace {

struct SocketRegistry {
  std::mutex mutex;
  std::vector<int> sockets;
};

SocketRegistry& socket_registry();

void after_fork_in_child() {
  SocketRegistry& registry = socket_registry();
  ++fork_generation;
  // Their numbers stay taken, since the child's copies of our objects may still close them.
  const Descriptor nothing(::open("/", O_PATH | O_CLOEXEC));
  for (const int socket : registry.sockets) ::dup3(nothing.get(), socket, O_CLOEXEC);
  registry.mutex.unlock();
}

SocketRegistry& socket_registry() {
  // Never destroyed: other threads may close sockets while the process exits.
  static SocketRegistry& registry = *[] {
    ::pthread_atfork([] { socket_registry().mutex.lock(); }, [] { socket_registry().mutex.unlock(); },
                     after_fork_in_child);
    return new SocketRegistry;
  }();
  return registry;
}

}  // namespace

ForkGuard::ForkGuard() : generation_(fork_generation) { socket_registry(); }

void ForkGuard::refuse(const char* what) {
  throw InvalidInput(std::string(what) + " cannot be used in a forked child. Make a new one there");
}

CloseOnForkSocket::CloseOnForkSocket(const std::function<int()>& open) {
  const std::scoped_lock lock(socket_registry().mutex);
  descriptor_ = Descriptor(open());
  if (is_open()) socket_registry().sockets.push_back(get());
}

CloseOnForkSocket& CloseOnForkSocket::operator=(CloseOnForkSocket other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

CloseOnForkSocket::~CloseOnForkSocket() {
  if (!is_open()) return;
  const std::scoped_lock lock(socket_registry().mutex);
  std::erase(socket_registry().sockets, get());
  descriptor_ = {};
}

}  // namespace fullwarp::link
