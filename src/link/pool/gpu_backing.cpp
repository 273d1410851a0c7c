#include <vector>

#include "device/cpu/host.hpp"
#include "device/cpu/memory.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/memory.hpp"
#include "device/gpu/ordering.hpp"
#include "device/gpu/virtual_memory.hpp"
#include "link/pool/backing.hpp"

namespace fullwarp::link {
namespace {

class DeviceBacking final : public Backing {
 public:
  DeviceBacking(const PoolOptions& options, bool is_shareable)
      : range_(options.device.index, options.max_bytes), is_shareable_(is_shareable) {}

  [[nodiscard]] std::byte* base() const override { return range_.base(); }
  [[nodiscard]] std::size_t granularity() const override { return range_.granularity(); }
  void add_chunk(std::size_t /*offset*/, std::size_t bytes) override {
    range_.create_chunk(bytes, is_shareable_);
  }
  void drop_last_chunk(std::size_t /*offset*/, std::size_t /*bytes*/) override { range_.drop_last_chunk(); }
  [[nodiscard]] Descriptor share(std::size_t chunk) const override { return range_.export_chunk(chunk); }

 private:
  gpu::VirtualRange range_;
  bool is_shareable_;
};

class PinnedBacking final : public PrivateHostBacking {
 public:
  explicit PinnedBacking(const PoolOptions& options)
      : PrivateHostBacking(options.max_bytes), device_(options.device.index) {}

  ~PinnedBacking() override {
    for (const std::size_t offset : offsets_) gpu::unpin(device_, base() + offset);
  }

  /// CUDA refuses a copy that spans two registrations.
  [[nodiscard]] bool joins_chunks() const override { return false; }

  void add_chunk(std::size_t offset, std::size_t bytes) override {
    cpu::require_room(bytes, cpu::Host().available_memory());
    gpu::pin(device_, base() + offset, bytes);
    offsets_.push_back(offset);
  }

  void drop_last_chunk(std::size_t offset, std::size_t bytes) override {
    gpu::unpin(device_, base() + offset);
    offsets_.pop_back();
    PrivateHostBacking::drop_last_chunk(offset, bytes);
  }

 private:
  int device_;
  std::vector<std::size_t> offsets_;
};

class GpuStreamOrder final : public StreamOrder {
 public:
  explicit GpuStreamOrder(int device) : mark_(device) {}

  [[nodiscard]] bool is_capturing(Stream stream) const override { return gpu::is_capturing(stream); }
  void mark() override { mark_.place_after_everything(); }
  void hold_back_until_mark(Stream stream) override { mark_.hold_back(stream); }
  void wait_for_mark() override { mark_.wait(); }

 private:
  gpu::OrderingEvent mark_;
};

}  // namespace

std::unique_ptr<Backing> make_gpu_backing(const PoolOptions& options, bool is_shareable) {
  if (options.device.is_cuda()) return std::make_unique<DeviceBacking>(options, is_shareable);
  return std::make_unique<PinnedBacking>(options);
}

std::unique_ptr<StreamOrder> make_gpu_stream_order(const PoolOptions& options) {
  return std::make_unique<GpuStreamOrder>(options.device.index);
}

}  // namespace fullwarp::link
