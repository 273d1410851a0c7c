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

struct ForkWatch {
  std::mutex mutex;
  std::vector<int> sockets;
};

ForkWatch& fork_watch();

void after_fork_in_child() {
  ForkWatch& watch = fork_watch();
  ++fork_generation;
  // Their numbers stay taken, since the child's copies of our objects may still close them.
  const Descriptor nothing(::open("/", O_PATH | O_CLOEXEC));
  for (const int socket : watch.sockets) ::dup3(nothing.get(), socket, O_CLOEXEC);
  watch.mutex.unlock();
}

ForkWatch& fork_watch() {
  // Never destroyed: other threads may close sockets while the process exits.
  static ForkWatch& watch = *[] {
    ::pthread_atfork([] { fork_watch().mutex.lock(); }, [] { fork_watch().mutex.unlock(); },
                     after_fork_in_child);
    return new ForkWatch;
  }();
  return watch;
}

}  // namespace

Birthplace::Birthplace() : generation_(fork_generation) { fork_watch(); }

void Birthplace::refuse(const char* what) {
  throw InvalidInput(std::string(what) + " cannot be used in a forked child. Make a new one there");
}

PrivateSocket::PrivateSocket(const std::function<int()>& open) {
  const std::scoped_lock lock(fork_watch().mutex);
  descriptor_ = Descriptor(open());
  if (is_open()) fork_watch().sockets.push_back(get());
}

PrivateSocket& PrivateSocket::operator=(PrivateSocket other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

PrivateSocket::~PrivateSocket() {
  if (!is_open()) return;
  const std::scoped_lock lock(fork_watch().mutex);
  std::erase(fork_watch().sockets, get());
  descriptor_ = {};
}

}  // namespace fullwarp::link
