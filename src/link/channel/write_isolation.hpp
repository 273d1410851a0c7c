#pragma once

#include <forward_list>
#include <memory>

#include "link/aligned_bytes.hpp"
#include "link/channel/file_view.hpp"
#include "link/channel/publisher_connection.hpp"

namespace fullwarp::link {

class PoolState;

/// The memory that holds one reader's message.
struct MessageMemory {
  AlignedBytes copies;
  std::forward_list<FileView> views;
  /// It must be kept until the streams that use it are done.
  std::shared_ptr<Block> gpu_copies;
};

/// Copies or remaps a reader's messages, so that no other holder sees the reader's writes.
class WriteIsolation {
 public:
  explicit WriteIsolation(const PublisherConnection& connection) : connection_(connection) {}

  /// `is_sole_holder` if nobody else has the message's memory in the pool. Throws `OutOfMemory`.
  [[nodiscard]] MessageMemory isolate(Message& message, bool is_sole_holder, Stream stream);

 private:
  void copy_on_gpu(Message& message, Stream stream, MessageMemory& memory);

  const PublisherConnection& connection_;
  /// Both are made on first use. With a stream of our own, a copy does not wait for the reader's work.
  std::shared_ptr<PoolState> gpu_pool_;
  std::shared_ptr<CUstream_st> copy_stream_;
};

}  // namespace fullwarp::link
