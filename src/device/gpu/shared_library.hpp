#pragma once

#include <string>
#include <vector>

#include "device/gpu/abi.hpp"

namespace fullwarp::gpu {

/// One of NVIDIA's libraries, loaded at run time. It is never unloaded: their exit handlers would dangle.
class SharedLibrary {
 public:
  /// Tries the loader's own search, then each of `folders`. Throws `Unsupported` with the loader's reason.
  explicit SharedLibrary(std::string name, const std::vector<std::string>& folders = {});

  /// Null if this version of the library lacks it.
  template <class AbiTag, class Function>
  [[nodiscard]] Function* find(Symbol<AbiTag, Function> symbol) const {
    return reinterpret_cast<Function*>(find_address(symbol.name));
  }

  /// Throws `Unsupported` if this version of the library lacks it.
  template <class AbiTag, class Function>
  [[nodiscard]] Function* require(Symbol<AbiTag, Function> symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol.name));
  }

  /// The same, for a function whose type comes from NVIDIA's own header.
  [[nodiscard]] void* address_of(const char* name) const;

 private:
  [[nodiscard]] void* find_address(const char* name) const;

  std::string name_;
  void* handle_;
};

/// More folders to look in, with colons between. It is for our own child processes.
inline constexpr const char* kLibraryFoldersVariable = "FULLWARP_LIBRARY_FOLDERS";

}  // namespace fullwarp::gpu
