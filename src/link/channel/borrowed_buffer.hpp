#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "link/aligned_bytes.hpp"
#include "link/channel/file_view.hpp"
#include "link/pool/block_owner.hpp"

namespace fullwarp::link {

/// The outcome of placing one message's tensors in the pool.
struct PoolPlacement {
  /// These keep the tensors' memory in the pool from being reused.
  std::vector<std::shared_ptr<Owner>> owners{};
  /// The tensors that need new room.
  std::vector<Tensor*> to_copy{};
  /// Earlier messages' holds on the room that those tensors would otherwise have used.
  std::vector<std::weak_ptr<Owner>> blocking_holds{};
  /// Another tensor shows the same memory, so even a sole reader must not write to it.
  bool is_aliased = false;
};

/// The owner of a borrowed tensor: a block of the channel's pool, and the memory that the publisher writes
/// to. Unless writes are shared, nothing that the publisher writes after publishing reaches the block.
class BorrowedBuffer final : public Owner {
 public:
  /// The publisher writes to the block itself.
  explicit BorrowedBuffer(std::shared_ptr<BlockOwner> block);

  /// One of these may be called after the constructor. The publisher then writes to the block through a
  /// mapping that publishing makes copy-on-write; or to memory of its own, which publishing copies.
  void map_block(std::shared_ptr<const Descriptor> pool_file, const std::byte* pool_base);
  void stage_on_host();
  void stage_on_gpu(std::shared_ptr<BlockOwner> staging);

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return block_->block().size(); }
  [[nodiscard]] const std::shared_ptr<BlockOwner>& block() const { return block_; }
  [[nodiscard]] std::thread::id borrower() const { return borrower_; }
  /// `std::thread::id()` stands for none. The caller holds the channel's mutex.
  void set_borrower(std::thread::id thread) { borrower_ = thread; }
  [[nodiscard]] bool has_been_placed();

  void used_on(Stream stream) override { written().used_on(stream); }
  void add_streams_to(std::vector<Stream>& streams) { written().add_streams_to(streams); }

  /// Points these views of the buffer at the block, once it has their values; or leaves them to be copied.
  /// The views are sorted by address, and have no negative stride.
  void place(std::span<Tensor* const> tensors, Stream stream, PoolPlacement& placement);

 private:
  /// A part of the block that messages hold.
  struct HeldRange {
    std::size_t end;
    std::weak_ptr<Owner> hold;
  };

  [[nodiscard]] BlockOwner& written() const { return gpu_staging_ ? *gpu_staging_ : *block_; }
  [[nodiscard]] std::byte* block_data() const { return static_cast<std::byte*>(block_->block().data()); }
  /// Holds the range for a message. Returns false if an earlier message holds other values there.
  [[nodiscard]] bool hold(std::size_t begin, std::size_t end, PoolPlacement& placement, bool& was_held);

  std::shared_ptr<BlockOwner> block_, gpu_staging_;
  AlignedBytes host_staging_;
  std::optional<FileView> view_;
  std::byte* data_;
  std::thread::id borrower_ = std::this_thread::get_id();
  std::mutex mutex_;
  /// By their first byte. No two overlap.
  std::map<std::size_t, HeldRange> ranges_;
};

/// Finds the buffer that an address lies in, whichever framework's view it came through.
class BorrowedBuffers {
 public:
  enum class Borrowers : std::uint8_t { none, this_thread, other_threads };

  void add(const std::shared_ptr<BorrowedBuffer>& buffer);
  [[nodiscard]] std::shared_ptr<BorrowedBuffer> holding(const std::byte* first, const std::byte* end) const;
  /// Which threads borrowed the buffers that are still alive.
  [[nodiscard]] Borrowers borrowers() const;

 private:
  std::map<const std::byte*, std::weak_ptr<BorrowedBuffer>> by_start_;
};

}  // namespace fullwarp::link
