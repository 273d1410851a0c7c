#pragma once

#include <string>
#include <vector>

#include "device/gpu/shared_library.hpp"
#include "device/gpu/tool_abi.hpp"
#include "jobs/agent/shared/launch_cost.hpp"
#include "jobs/agent/shared/protocol.hpp"

// The agent's view of the driver and of CUPTI, inside someone else's process.
namespace fullwarp::jobs::agent {

namespace abi = gpu::abi;

/// The runner shows a job one device.
inline constexpr int kOwnDevice = 0;

/// Calls by name. `call` gives the status; `must` throws `Unsupported` unless it is success.
class Library {
 public:
  explicit Library(gpu::SharedLibrary library) : library_(std::move(library)) {}

  template <class... Arguments>
  [[nodiscard]] auto* function(gpu::SymbolFor<abi::AbiTag, Arguments...> name) const {
    return library_.require(name);
  }

  template <class... Arguments>
  // NOLINTNEXTLINE(modernize-use-nodiscard)
  int call(gpu::SymbolFor<abi::AbiTag, Arguments...> name, Arguments... arguments) const {
    return function<Arguments...>(name)(arguments...);
  }

  template <class... Arguments>
  void must(gpu::SymbolFor<abi::AbiTag, Arguments...> name, Arguments... arguments) const {
    check(name.name, call(name, arguments...));
  }

  static void check(const char* name, int status) {
    if (status != abi::kSuccess) refuse(name, status);
  }

 private:
  [[noreturn]] static void refuse(const char* name, int status);

  gpu::SharedLibrary library_;
};

[[nodiscard]] const Library& driver();

/// The job's own copy if it has loaded one, since two in a process do not work. Throws `Unsupported`.
[[nodiscard]] Library load_cupti();

/// The devices on which the process has a primary context now.
[[nodiscard]] std::vector<int> active_devices();
[[nodiscard]] UsedDevice describe_device(int device);
[[nodiscard]] SmLimits limits_of(int device);

}  // namespace fullwarp::jobs::agent
