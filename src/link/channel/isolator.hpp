#pragma once

#include <forward_list>
#include <memory>

#include "link/aligned_bytes.hpp"
#include "link/channel/attachment.hpp"
#include "link/channel/file_view.hpp"

namespace fullwarp::link {

class PoolState;

/// What one reader's message lies in.
struct MessageMemory {
  AlignedBytes copies;
  std::forward_list<FileView> views;
  /// It must be kept until the streams that use it are done.
  std::shared_ptr<Block> gpu_copies;
};

/// Moves a reader's messages to where no other holder sees its writes.
class Isolator {
 public:
  explicit Isolator(const Attachment& attachment) : attachment_(attachment) {}

  /// `is_sole_holder` if nobody else has the message's memory in the pool. Throws `OutOfMemory`.
  [[nodiscard]] MessageMemory isolate(Message& message, bool is_sole_holder, Stream stream);

 private:
  void copy_on_gpu(Message& message, Stream stream, MessageMemory& memory);

  const Attachment& attachment_;
  /// Both are made on first use. With a stream of our own, a copy does not wait for the reader's work.
  std::shared_ptr<PoolState> gpu_pool_;
  std::shared_ptr<CUstream_st> copy_stream_;
};

}  // namespace fullwarp::link
