#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"
#include "tensor/owned_tensor.hpp"

namespace fullwarp::safetensors {

/// The header's key for the metadata. No tensor may have this name.
inline constexpr std::string_view kMetadataKey = "__metadata__";

using FileMetadata = std::map<std::string, std::string>;

struct TensorEntry {
  /// As the file spells it, such as "BF16". It may be one that `DType` lacks.
  std::string dtype;
  std::vector<std::int64_t> shape;
  /// Counted from the end of the header.
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

struct FileHeader {
  std::map<std::string, TensorEntry> tensors;
  FileMetadata metadata;
};

/// Checks all that the format demands, given how many bytes follow the header. Throws `InvalidInput`.
[[nodiscard]] FileHeader parse_header(std::string_view json, std::uint64_t data_bytes);

/// Metadata alone, as a JSON object of strings. Parsing throws `InvalidInput`.
[[nodiscard]] FileMetadata parse_metadata(std::string_view json);
[[nodiscard]] std::string to_json(const FileMetadata& metadata);

/// Checks the whole header on opening, and then reads only the tensors asked for. Its errors name the file.
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path);

  [[nodiscard]] const FileHeader& header() const { return header_; }
  /// A tensor's dtype and shape, as a view with no data.
  [[nodiscard]] TensorView describe(const std::string& name) const;
  /// For a tensor of a compute type.
  [[nodiscard]] OwnedTensor read(const std::string& name) const;
  /// These take any dtype.
  [[nodiscard]] std::string read_bytes(const TensorEntry& entry) const;
  void read_into(const TensorEntry& entry, void* to) const;
  void read_part(const TensorEntry& entry, std::size_t offset, std::size_t bytes, void* to) const;

 private:
  void read_header(std::uint64_t file_bytes);
  [[nodiscard]] const TensorEntry& entry_of(const std::string& name) const;

  std::string name_;
  File file_;
  std::uint64_t data_start_ = 0;
  FileHeader header_;
};

/// Takes any strides and any device. Throws `Unsupported` for a dtype that the format lacks.
void write(const std::filesystem::path& path, const std::map<std::string, ConstTensorView>& tensors,
           const FileMetadata& metadata = {});

}  // namespace fullwarp::safetensors
