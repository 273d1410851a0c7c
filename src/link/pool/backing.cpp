#include "link/pool/backing.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/arithmetic.hpp"
#include "gpu/build_info.hpp"
#include "gpu/device.hpp"
#include "link/pool/shared_file.hpp"

namespace fullwarp::link {
namespace {

class HostBacking final : public Backing {
 public:
  explicit HostBacking(std::size_t bytes) : file_(round_up(bytes, page_size())) {}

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

std::unique_ptr<Backing> make_backing(const PoolOptions& options, [[maybe_unused]] bool is_shareable) {
  if (needs_gpu(options)) {
    static_cast<void>(gpu::properties(options.device.index));
    if constexpr (gpu::kBuiltWithCuda) return make_gpu_backing(options, is_shareable);
  }
  return std::make_unique<HostBacking>(options.max_bytes);
}

std::unique_ptr<StreamOrder> make_stream_order([[maybe_unused]] const PoolOptions& options) {
  if constexpr (gpu::kBuiltWithCuda) {
    if (needs_gpu(options)) return make_gpu_stream_order(options);
  }
  return nullptr;
}

}  // namespace fullwarp::link
