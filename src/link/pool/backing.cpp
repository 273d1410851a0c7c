#include "link/pool/backing.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/units.hpp"
#include "device/cpu/host.hpp"
#include "device/cpu/memory.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/device.hpp"
#include "link/pool/shared_file.hpp"

namespace fullwarp::link {
namespace {

class SharedHostBacking final : public Backing {
 public:
  explicit SharedHostBacking(std::size_t bytes) : file_(round_up(bytes, page_size())) {}

  [[nodiscard]] std::byte* base() const override { return file_.base(); }
  [[nodiscard]] std::size_t granularity() const override { return page_size(); }
  void add_chunk(std::size_t offset, std::size_t bytes) override { file_.back(offset, bytes); }
  void drop_last_chunk(std::size_t offset, std::size_t bytes) override { file_.unback(offset, bytes); }

  [[nodiscard]] Descriptor share(std::size_t /*chunk*/) const override {
    Descriptor copy(::fcntl(file_.descriptor(), F_DUPFD_CLOEXEC, 0));
    if (!copy.is_open()) throw Error(std::string("cannot share memory: ") + std::strerror(errno));
    return copy;
  }

 private:
  SharedFile file_;
};

bool needs_gpu(const PoolOptions& options) { return options.device.is_cuda() || options.pinned; }

}  // namespace

std::size_t page_size() { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

Descriptor Backing::share(std::size_t /*chunk*/) const {
  throw Unsupported("this pool's memory cannot be shared");
}

PrivateHostBacking::PrivateHostBacking(std::size_t bytes)
    : size_(round_up(bytes, page_size())),
      base_(::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
                   0)) {
  if (base_ == MAP_FAILED) throw OutOfMemory("the host has no addresses for a pool of that size");
}

PrivateHostBacking::~PrivateHostBacking() { ::munmap(base_, size_); }

void PrivateHostBacking::add_chunk(std::size_t offset, std::size_t bytes) {
  cpu::require_room(bytes, cpu::Host().available_memory());
  if (::mmap(base() + offset, bytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1, 0) == MAP_FAILED)
    throw OutOfMemory(
        fmt::format("the host cannot back another {}: {}", format_bytes(bytes), std::strerror(errno)));
}

void PrivateHostBacking::drop_last_chunk(std::size_t offset, std::size_t bytes) {
  ::madvise(base() + offset, bytes, MADV_DONTNEED);
}

std::unique_ptr<Backing> make_backing(const PoolOptions& options, bool is_shareable) {
  if (needs_gpu(options)) {
    static_cast<void>(gpu::properties(options.device.index));
    if constexpr (gpu::kBuiltWithCuda) return make_gpu_backing(options, is_shareable);
  }
  if (!is_shareable) return std::make_unique<PrivateHostBacking>(options.max_bytes);
  return std::make_unique<SharedHostBacking>(options.max_bytes);
}

std::unique_ptr<StreamOrder> make_stream_order([[maybe_unused]] const PoolOptions& options) {
  if constexpr (gpu::kBuiltWithCuda) {
    if (needs_gpu(options)) return make_gpu_stream_order(options);
  }
  return nullptr;
}

}  // namespace fullwarp::link
