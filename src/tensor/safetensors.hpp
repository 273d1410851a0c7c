#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"
#include "tensor/tensor.hpp"

namespace fullwarp::safetensors {

struct Entry {
  /// As the file spells it, such as "BF16". It may be one that `DType` lacks.
  std::string dtype;
  std::vector<std::int64_t> shape;
  /// Counted from the end of the header.
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

struct Header {
  std::map<std::string, Entry> tensors;
  std::map<std::string, std::string> metadata;
};

/// Checks all that the format demands, given how many bytes follow the header. Throws `InvalidInput`.
[[nodiscard]] Header parse_header(std::string_view json, std::uint64_t data_bytes);

/// Checks the whole header on opening, and then reads only the tensors asked for.
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path);

  [[nodiscard]] const Header& header() const { return header_; }
  [[nodiscard]] Tensor read(const std::string& name) const;
  /// Of any dtype.
  [[nodiscard]] std::string read_bytes(const Entry& entry) const;
  void read_into(const Entry& entry, void* to) const;

 private:
  void read_header(std::uint64_t file_bytes);

  std::string name_;
  File file_;
  std::uint64_t data_start_ = 0;
  Header header_;
};

/// Of any dtype, in row-major order.
struct Packed {
  std::string name, dtype;
  std::vector<std::int64_t> shape;
  std::string_view bytes;
};

/// The names must differ.
void write(const std::filesystem::path& path, std::vector<Packed> tensors,
           const std::map<std::string, std::string>& metadata);

/// The tensors must be packed, and on the host.
void write(const std::filesystem::path& path, const std::map<std::string, ConstTensorView>& tensors,
           const std::map<std::string, std::string>& metadata = {});

}  // namespace fullwarp::safetensors
