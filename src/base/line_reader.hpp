#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/files.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace fullwarp {

/// Follows a file that another host appends to.
class LineReader {
 public:
  explicit LineReader(std::filesystem::path path) : path_(std::move(path)) {}

  /// Calls `take` with each whole line that is new. The file is opened anew, since only then must NFS show
  /// what others have written.
  template <class Take>
  void read(Take take) {
    const File file = File::open(path_);
    for (const std::uint64_t size = file.size().value_or(0); offset_ < size;) {
      const std::size_t kept = unended_.size();
      const std::size_t bytes = std::min<std::uint64_t>(size - offset_, kMiB);
      unended_.resize(kept + bytes);
      file.read_at(offset_, &unended_[kept], bytes);
      offset_ += bytes;
      const std::size_t whole = unended_.rfind('\n') + 1;
      for (const std::string_view line : split(std::string_view(unended_).substr(0, whole), '\n')) {
        if (!line.empty()) take(line);
      }
      unended_.erase(0, whole);
    }
  }

 private:
  std::filesystem::path path_;
  std::uint64_t offset_ = 0;
  std::string unended_;
};

}  // namespace fullwarp
