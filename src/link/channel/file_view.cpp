#include "link/channel/file_view.hpp"

#include <fmt/core.h>
#include <pthread.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <mutex>
#include <set>

#include "base/units.hpp"
#include "fullwarp/core/error.hpp"
#include "link/pool/backing.hpp"

namespace fullwarp::link {
namespace {

[[noreturn]] void refuse_mapping(std::size_t bytes) {
  throw OutOfMemory(fmt::format(
      "cannot map a tensor of {}: {}. Hold fewer tensors at once, or raise `ulimit -v` or vm.max_map_count",
      format_bytes(bytes), std::strerror(errno)));
}

}  // namespace

struct FileView::ViewRegistry {
  std::mutex mutex;
  std::set<FileView*> views;
};

FileView::ViewRegistry& FileView::registry() {
  // Never destroyed: other threads may drop views while the process exits.
  static ViewRegistry& all = *[] {
    const auto before = [] {
      registry().mutex.lock();
      for (FileView* view : registry().views) view->copy_every_page();
    };
    const auto after = [] { registry().mutex.unlock(); };
    ::pthread_atfork(before, after, after);
    return new ViewRegistry;
  }();
  return all;
}

FileView::FileView(std::shared_ptr<const Descriptor> file, std::size_t offset, std::size_t bytes,
                   Writes writes)
    : file_(std::move(file)),
      lead_(offset % page_size()),
      offset_(offset - lead_),
      size_(lead_ + bytes),
      writes_(writes) {
  if (!map(writes, 0)) refuse_mapping(size_);
  const std::scoped_lock lock(registry().mutex);
  registry().views.insert(this);
}

FileView::~FileView() {
  {
    const std::scoped_lock lock(registry().mutex);
    registry().views.erase(this);
  }
  ::munmap(start_, size_);
}

bool FileView::map(Writes writes, int flags) {
  // Always writable: PyTorch ignores DLPack's read-only flag, and would crash.
  flags |= MAP_NORESERVE | (writes == Writes::to_file ? MAP_SHARED : MAP_PRIVATE);
  void* start =
      ::mmap(start_, size_, PROT_READ | PROT_WRITE, flags, file_->get(), static_cast<off_t>(offset_));
  if (start == MAP_FAILED) return false;
  if (start_ == nullptr) start_ = static_cast<std::byte*>(start);
  writes_ = writes;
  return true;
}

void FileView::prefault() {
  const std::scoped_lock lock(registry().mutex);
  if (writes_ == Writes::to_file && !map(writes_, MAP_FIXED | MAP_POPULATE)) refuse_mapping(size_);
}

bool FileView::stop_writing_to_file() {
  const std::scoped_lock lock(registry().mutex);
  if (writes_ == Writes::to_copy) return false;
  if (!map(Writes::to_copy, MAP_FIXED)) refuse_mapping(size_);
  return true;
}

void FileView::copy_every_page() {
  if (is_copied_ || (writes_ == Writes::to_file && !map(Writes::to_copy, MAP_FIXED))) return;
  is_copied_ = true;
  for (std::size_t at = 0, page = page_size(); at < size_; at += page) {
    // A write that changes nothing, even if another thread is writing there.
    auto* byte = reinterpret_cast<volatile unsigned char*>(start_ + at);
    unsigned char seen = __atomic_load_n(byte, __ATOMIC_RELAXED);
    __atomic_compare_exchange_n(byte, &seen, seen, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  }
}

}  // namespace fullwarp::link
