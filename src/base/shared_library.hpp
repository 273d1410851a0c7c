#pragma once

#include <string>
#include <vector>

namespace fullwarp::gpu {

/// One of NVIDIA's libraries, loaded at run time. It is never unloaded: their exit handlers would dangle.
class SharedLibrary {
 public:
  /// Tries the loader's own search, then each of `folders`. Throws `Unsupported` with the loader's reason.
  explicit SharedLibrary(std::string name, const std::vector<std::string>& folders = {});

  /// Null if this version of the library lacks it.
  template <class Function>
  [[nodiscard]] Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

  template <class Function>
  [[nodiscard]] Function* require(const char* symbol) const {
    auto* function = find<Function>(symbol);
    if (function == nullptr) refuse_missing(symbol);
    return function;
  }

 private:
  [[nodiscard]] void* address_of(const char* symbol) const;
  [[noreturn]] void refuse_missing(const char* symbol) const;

  std::string name_;
  void* handle_;
};

/// More folders to look in, with colons between. It is for our own child processes.
inline constexpr const char* kLibraryFoldersVariable = "FULLWARP_LIBRARY_FOLDERS";

}  // namespace fullwarp::gpu
