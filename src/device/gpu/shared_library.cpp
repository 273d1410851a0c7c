#include "device/gpu/shared_library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <utility>

#include "fullwarp/core/error.hpp"

namespace fullwarp::gpu {

SharedLibrary::SharedLibrary(std::string name, const std::vector<std::string>& folders)
    : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_LAZY)) {
  if (handle_ != nullptr) return;
  std::string reason = dlerror();
  for (const std::string& folder : folders) {
    const std::string path = fmt::format("{}/{}", folder, name_);
    if (::access(path.c_str(), F_OK) != 0) continue;
    handle_ = dlopen(path.c_str(), RTLD_LAZY);
    if (handle_ != nullptr) return;
    // Why one that is there does not load says more than that another is missing.
    reason = dlerror();
  }
  throw Unsupported(reason);
}

void* SharedLibrary::find_address(const char* name) const { return dlsym(handle_, name); }

void* SharedLibrary::address_of(const char* name) const {
  void* address = find_address(name);
  if (address == nullptr) throw Unsupported(fmt::format("{} is too old: it lacks {}", name_, name));
  return address;
}

}  // namespace fullwarp::gpu
