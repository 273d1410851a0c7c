#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/descriptor.hpp"

namespace fullwarp::link {

/// Less than this is copied, which is quicker than mapping it, and spares the process's count of mappings.
inline constexpr std::size_t kLeastMappedBytes = std::size_t{256} * 1024;

/// One holder's mapping of a part of a shared file. Pages that were copied on write end with it, so they
/// cannot hide what the pool puts there next.
///
/// A fork gives the view its own copy of every page: the child holds no lease, so the file may change under
/// it.
class FileView {
 public:
  enum class Writes : std::uint8_t { to_file, to_copy };

  /// Throws `OutOfMemory`.
  FileView(std::shared_ptr<const Descriptor> file, std::size_t offset, std::size_t bytes, Writes writes);
  FileView(const FileView&) = delete;
  FileView& operator=(const FileView&) = delete;
  ~FileView();

  [[nodiscard]] std::byte* data() const { return start_ + lead_; }

  /// Maps all pages at once, which is several times quicker than a fault for each. For a new view.
  void prefault();
  /// Later writes go to a copy. True if all writes so far have reached the file. Throws `OutOfMemory`.
  bool stop_writing_to_file();

 private:
  struct ViewRegistry;
  [[nodiscard]] static ViewRegistry& registry();

  [[nodiscard]] bool map(Writes writes, int flags);
  void copy_every_page();

  std::shared_ptr<const Descriptor> file_;
  /// The mapping starts at a page, `lead_` bytes before the data.
  std::size_t lead_, offset_, size_;
  std::byte* start_ = nullptr;
  /// These are under the registry's mutex.
  Writes writes_;
  bool is_copied_ = false;
};

}  // namespace fullwarp::link
