#include "device/gpu/nccl.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "base/files.hpp"
#include "device/gpu/cuda_libraries.hpp"
#include "device/gpu/nccl_abi.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::gpu {
namespace {

struct Nccl {
  std::string log_path;
  SharedLibrary library;
};

Nccl load_nccl() {
  // A file without a name leaves nothing behind, however the process ends.
  const std::string log_path = fmt::format("/proc/self/fd/{}", ::memfd_create("nccl-log", MFD_CLOEXEC));
  ::setenv("NCCL_DEBUG", "INFO", 1);
  ::setenv("NCCL_DEBUG_SUBSYS", "INIT,P2P,SHM,NET", 1);
  ::setenv("NCCL_DEBUG_FILE", log_path.c_str(), 1);
  // All ranks are in this process, so NCCL need not listen on a network.
  ::setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  ::setenv("NCCL_RAS_ENABLE", "0", 1);
  return {log_path, load_cuda_library("libnccl.so.2", "NCCL")};
}

const Nccl& loaded_nccl() {
  static const Nccl loaded = load_nccl();
  return loaded;
}

template <class... Arguments>
void call_nccl(SymbolFor<nccl::AbiTag, Arguments...> name, Arguments... arguments) {
  const SharedLibrary& library = loaded_nccl().library;
  if (const int status = library.require(name)(arguments...); status != nccl::kSuccess)
    throw DeviceError(
        fmt::format("{} failed: {}", name.name,
                    library.require<nccl::AbiTag, const char*(int)>("ncclGetErrorString")(status)));
}

std::string whole_nccl_log() { return read_system_file(loaded_nccl().log_path).value_or(""); }

}  // namespace

Communicators::Communicators(std::span<const int> devices)
    : log_start_(whole_nccl_log().size()), handles_(devices.size()) {
  call_nccl("ncclCommInitAll", handles_.data(), static_cast<int>(devices.size()), devices.data());
}

Communicators::~Communicators() {
  auto* destroy = loaded_nccl().library.find<nccl::AbiTag, int(void*)>("ncclCommDestroy");
  if (destroy != nullptr) std::ranges::for_each(handles_, destroy);
}

void Communicators::all_reduce(std::span<const Rank> ranks, std::size_t count) const {
  call_nccl("ncclGroupStart");
  for (std::size_t i = 0; i < ranks.size(); ++i)
    call_nccl("ncclAllReduce", ranks[i].input, ranks[i].output, count, nccl::kInt32, nccl::kSum,
              handles_.at(i), ranks[i].stream);
  call_nccl("ncclGroupEnd");
}

std::string Communicators::log() const {
  const std::string all = whole_nccl_log();
  return all.substr(std::min(log_start_, all.size()));
}

}  // namespace fullwarp::gpu
