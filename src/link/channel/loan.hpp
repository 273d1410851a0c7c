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

/// Where the tensors of one message have got to on their way into the pool.
struct Placement {
  /// What keeps their memory in the pool from being used again.
  std::vector<std::shared_ptr<Owner>> owners{};
  /// Those that need new room.
  std::vector<Tensor*> to_copy{};
  /// Earlier messages' holds on the room that some of those would otherwise have had.
  std::vector<std::weak_ptr<Owner>> obstacles{};
  /// Another tensor shows the same memory, so even a sole reader must not write to it.
  bool is_aliased = false;
};

/// The owner of a borrowed tensor: a block of the channel's pool, and the memory that the publisher writes
/// to. Unless writes are shared, nothing that it writes after publishing reaches the block.
class Loan final : public Owner {
 public:
  /// The publisher writes to the block itself.
  explicit Loan(std::shared_ptr<BlockOwner> block);

  /// One of these may follow. The publisher then writes to the block through a mapping that publishing makes
  /// copy-on-write; or to memory of its own, which publishing copies.
  void map_block(std::shared_ptr<const Descriptor> pool_file, const std::byte* pool_base);
  void stage_on_host();
  void stage_on_gpu(std::shared_ptr<BlockOwner> staging);

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return block_->block().size(); }
  [[nodiscard]] std::thread::id borrower() const { return borrower_; }
  [[nodiscard]] bool has_been_placed();

  void used_on(Stream stream) override { written().used_on(stream); }
  void add_streams_to(std::vector<Stream>& streams) { written().add_streams_to(streams); }

  /// Points these views of the loan at the block, once it has their values; or leaves them to be copied.
  /// They are in the order of their addresses, and none runs backwards.
  void place(std::span<Tensor* const> tensors, Stream stream, Placement& placement);

 private:
  /// A part of the block that messages hold.
  struct Part {
    std::size_t end;
    std::weak_ptr<Owner> hold;
  };

  [[nodiscard]] BlockOwner& written() const { return gpu_staging_ ? *gpu_staging_ : *block_; }
  [[nodiscard]] std::byte* block_data() const { return static_cast<std::byte*>(block_->block().data()); }
  /// False if an earlier message holds other values there.
  [[nodiscard]] bool hold(std::size_t begin, std::size_t end, Placement& placement, bool& was_held);

  std::shared_ptr<BlockOwner> block_, gpu_staging_;
  AlignedBytes host_staging_;
  std::optional<FileView> view_;
  std::byte* data_;
  std::thread::id borrower_ = std::this_thread::get_id();
  std::mutex mutex_;
  /// By where they begin. No two overlap.
  std::map<std::size_t, Part> parts_;
};

/// Finds the loan that an address lies in, whichever framework's view it came through.
class Loans {
 public:
  enum class Borrowers : std::uint8_t { none, this_thread, other_threads };

  void add(const std::shared_ptr<Loan>& loan);
  [[nodiscard]] std::shared_ptr<Loan> holding(const std::byte* first, const std::byte* end) const;
  /// Of the loans that have not ended.
  [[nodiscard]] Borrowers borrowers() const;

 private:
  std::map<const std::byte*, std::weak_ptr<Loan>> by_start_;
};

}  // namespace fullwarp::link
