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

struct DescriptorRegistry {
  std::mutex mutex;
  std::vector<int> descriptors;
};

DescriptorRegistry& descriptor_registry();

void after_fork_in_child() {
  DescriptorRegistry& registry = descriptor_registry();
  ++fork_generation;
  // Their numbers stay taken, since the child's copies of our objects may still close them.
  const Descriptor nothing(::open("/", O_PATH | O_CLOEXEC));
  for (const int descriptor : registry.descriptors) ::dup3(nothing.get(), descriptor, O_CLOEXEC);
  registry.mutex.unlock();
}

DescriptorRegistry& descriptor_registry() {
  // Never destroyed: other threads may close descriptors while the process exits.
  static DescriptorRegistry& registry = *[] {
    ::pthread_atfork([] { descriptor_registry().mutex.lock(); }, [] { descriptor_registry().mutex.unlock(); },
                     after_fork_in_child);
    return new DescriptorRegistry;
  }();
  return registry;
}

}  // namespace

ForkGuard::ForkGuard() : generation_(fork_generation) { descriptor_registry(); }

void ForkGuard::refuse(const char* what) {
  throw InvalidInput(std::string(what) + " cannot be used in a forked child. Make a new one there");
}

CloseOnForkDescriptor::CloseOnForkDescriptor(const std::function<int()>& open) {
  const std::scoped_lock lock(descriptor_registry().mutex);
  descriptor_ = Descriptor(open());
  if (is_open()) descriptor_registry().descriptors.push_back(get());
}

CloseOnForkDescriptor CloseOnForkDescriptor::copy_of(const Descriptor& descriptor) {
  CloseOnForkDescriptor copy([&] { return ::fcntl(descriptor.get(), F_DUPFD_CLOEXEC, 0); });
  if (!copy.is_open()) throw Error("this process has too many open files. Raise `ulimit -n`");
  return copy;
}

CloseOnForkDescriptor& CloseOnForkDescriptor::operator=(CloseOnForkDescriptor other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

CloseOnForkDescriptor::~CloseOnForkDescriptor() {
  if (!is_open()) return;
  const std::scoped_lock lock(descriptor_registry().mutex);
  std::erase(descriptor_registry().descriptors, get());
  descriptor_ = {};
}

}  // namespace fullwarp::link
