#pragma once

#include <cstddef>
#include <memory>

#include "base/descriptor.hpp"
#include "fullwarp/link/pool.hpp"

namespace fullwarp::link {

[[nodiscard]] std::size_t page_size();

/// Keeps memory that was freed on a stream from being used before that stream is done with it.
class StreamOrder {
 public:
  virtual ~StreamOrder() = default;

  [[nodiscard]] virtual bool is_capturing(Stream stream) const = 0;
  /// Marks all the work that has been queued so far, on any stream.
  virtual void mark() = 0;
  virtual void hold_back_until_mark(Stream stream) = 0;
  virtual void wait_for_mark() = 0;
};

/// The memory behind a pool: one range of addresses, backed chunk by chunk from its start.
class Backing {
 public:
  virtual ~Backing() = default;

  [[nodiscard]] virtual std::byte* base() const = 0;
  [[nodiscard]] virtual std::size_t granularity() const = 0;
  /// Whether a block may lie across two chunks.
  [[nodiscard]] virtual bool joins_chunks() const { return true; }

  /// Throws `OutOfMemory`.
  virtual void add_chunk(std::size_t offset, std::size_t bytes) = 0;
  virtual void drop_last_chunk(std::size_t offset, std::size_t bytes) = 0;
  /// For another process. On the CPU, one descriptor stands for all the chunks. Throws `Unsupported` for
  /// private memory.
  [[nodiscard]] virtual Descriptor share(std::size_t chunk) const;
};

/// Private pages on the host, so that a forked child and its parent do not see each other's writes.
class PrivateHostBacking : public Backing {
 public:
  explicit PrivateHostBacking(std::size_t bytes);
  PrivateHostBacking(const PrivateHostBacking&) = delete;
  PrivateHostBacking& operator=(const PrivateHostBacking&) = delete;
  ~PrivateHostBacking() override;

  [[nodiscard]] std::byte* base() const final { return static_cast<std::byte*>(base_); }
  [[nodiscard]] std::size_t granularity() const final { return page_size(); }
  void add_chunk(std::size_t offset, std::size_t bytes) override;
  void drop_last_chunk(std::size_t offset, std::size_t bytes) override;

 private:
  std::size_t size_;
  void* base_;
};

/// `options.max_bytes` is above zero.
[[nodiscard]] std::unique_ptr<Backing> make_backing(const PoolOptions& options, bool is_shareable);
/// Null for memory that no GPU uses.
[[nodiscard]] std::unique_ptr<StreamOrder> make_stream_order(const PoolOptions& options);

/// These two exist only in a build with CUDA.
[[nodiscard]] std::unique_ptr<Backing> make_gpu_backing(const PoolOptions& options, bool is_shareable);
[[nodiscard]] std::unique_ptr<StreamOrder> make_gpu_stream_order(const PoolOptions& options);

}  // namespace fullwarp::link
