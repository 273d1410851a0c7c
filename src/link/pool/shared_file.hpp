#pragma once

#include <cstddef>

#include "base/descriptor.hpp"

namespace fullwarp::link {

/// Throws `OutOfMemory` now, in place of a SIGBUS or the OOM killer on first use.
void back_pages(int file, std::size_t offset, std::size_t bytes);
void unback_pages(int file, std::size_t offset, std::size_t bytes);

/// Memory with no name, mapped whole, that another process can map by its descriptor. Its size is sealed,
/// so no peer can truncate it while we use it.
class SharedFile {
 public:
  /// No page is backed yet.
  explicit SharedFile(std::size_t bytes);
  /// Maps a peer's file. Throws `FrameError` unless it is sealed at that size. It does not keep the
  /// descriptor.
  SharedFile(const Descriptor& descriptor, std::size_t bytes);
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  [[nodiscard]] std::byte* base() const { return base_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] int descriptor() const { return descriptor_.get(); }

  void back(std::size_t offset, std::size_t bytes) const { back_pages(descriptor(), offset, bytes); }
  void unback(std::size_t offset, std::size_t bytes) const { unback_pages(descriptor(), offset, bytes); }

 private:
  void map(int descriptor);

  Descriptor descriptor_;
  std::size_t size_;
  std::byte* base_ = nullptr;
};

}  // namespace fullwarp::link
