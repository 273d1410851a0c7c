#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <string>

#include "tensor/safetensors.hpp"

namespace fullwarp::safetensors {

/// A model's tensors, in one file or in the shards of a folder.
class Checkpoint {
 public:
  /// In a folder it takes model.safetensors; or else the files that the index names; or else every
  /// .safetensors file. Throws `InvalidInput`.
  explicit Checkpoint(const std::filesystem::path& path);

  /// The file of each tensor.
  [[nodiscard]] const std::map<std::string, const Reader*>& tensors() const { return tensors_; }

 private:
  void add_index(const std::filesystem::path& index);
  void add_file(const std::filesystem::path& path);

  std::list<Reader> files_;
  std::map<std::string, const Reader*> tensors_;
};

}  // namespace fullwarp::safetensors
