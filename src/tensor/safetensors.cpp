#include "tensor/safetensors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "base/arithmetic.hpp"
#include "base/error_context.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "tensor/dtype.hpp"
#include "tensor/layout.hpp"

namespace fullwarp::safetensors {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian, and we do not swap");

constexpr std::uint64_t kLengthBytes = 8;
constexpr std::uint64_t kLargestHeader = 100'000'000;

std::vector<std::int64_t> counts_in(const nlohmann::json& entry, const char* key) {
  const auto is_count = [](const nlohmann::json& value) {
    return value.is_number_unsigned() &&
           value.get<std::uint64_t>() <= std::numeric_limits<std::int64_t>::max();
  };
  const auto found = entry.find(key);
  if (found == entry.end() || !found->is_array() || !std::all_of(found->begin(), found->end(), is_count)) {
    throw InvalidInput(fmt::format("`{}` must be a list of whole numbers", key));
  }
  return found->get<std::vector<std::int64_t>>();
}

/// An unknown dtype passes: the tensor cannot be read, but the others in the file can.
void check_size(const TensorEntry& entry) {
  const std::optional<DType> dtype = from_safetensors_name(entry.dtype);
  if (!dtype) return;
  std::uint64_t bits = dtype->bits;
  for (const std::int64_t size : entry.shape) {
    if (__builtin_mul_overflow(bits, size, &bits)) throw InvalidInput("its size overflows");
  }
  if (bits % 8 != 0 || bits / 8 != entry.end - entry.begin) {
    throw InvalidInput(fmt::format("its shape and dtype need {} bytes, but its offsets span {}", bits / 8,
                                   entry.end - entry.begin));
  }
}

TensorEntry parse_entry(const nlohmann::json& json) {
  if (!json.is_object() || !json.contains("dtype") || !json["dtype"].is_string())
    throw InvalidInput("it has no dtype");
  const std::vector<std::int64_t> offsets = counts_in(json, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    throw InvalidInput("`data_offsets` must be a start and an end");
  TensorEntry entry{json["dtype"].get<std::string>(), counts_in(json, "shape"),
                    static_cast<std::uint64_t>(offsets[0]), static_cast<std::uint64_t>(offsets[1])};
  check_size(entry);
  return entry;
}

FileMetadata metadata_in(const nlohmann::json& json) {
  if (json.is_null()) return {};
  if (!json.is_object() || !std::ranges::all_of(json, [](const auto& value) { return value.is_string(); })) {
    throw InvalidInput("its metadata must hold only strings");
  }
  return json.get<FileMetadata>();
}

void check_coverage(const FileHeader& header, std::uint64_t data_bytes) {
  std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string_view>> spans;
  spans.reserve(header.tensors.size());
  for (const auto& [name, entry] : header.tensors) spans.emplace_back(entry.begin, entry.end, name);
  std::ranges::sort(spans);
  std::uint64_t covered = 0;
  for (const auto& [begin, end, name] : spans) {
    if (begin < covered) throw InvalidInput(fmt::format("tensor {} overlaps another", quote(name)));
    if (begin > covered) throw InvalidInput(fmt::format("there is a hole before tensor {}", quote(name)));
    covered = end;
  }
  if (covered > data_bytes) {
    throw InvalidInput(
        fmt::format("it is truncated: its tensors need {} bytes, and it has {}", covered, data_bytes));
  }
  if (covered < data_bytes)
    throw InvalidInput(fmt::format("{} bytes follow its last tensor", data_bytes - covered));
}

/// What people most often have in its place.
std::string_view guess_other_format(std::string_view start) {
  if (start.starts_with("PK\x03\x04")) return "; it looks like a zip, as torch.save and numpy.savez write";
  if (start.starts_with("\x93NUMPY")) return "; it looks like a .npy file";
  if (start.starts_with("version ")) return "; it looks like a Git LFS pointer";
  if (start.starts_with("GGUF")) return "; it looks like a GGUF file";
  return "";
}

void write_elements(ConstTensorView tensor, ReplacedFile& file) {
  const std::size_t bytes = packed_bytes(tensor.dtype, tensor.shape);
  if (bytes == 0) return;
  std::string downloaded;
  if (tensor.device.is_cuda()) {
    // The tensor may have gaps, so its whole range is copied.
    const auto [low, high] = byte_range(tensor);
    downloaded.resize(static_cast<std::size_t>(high - low));
    copy_dense({static_cast<const char*>(tensor.data) + low, DType::uint8, tensor.device, {high - low}},
               downloaded.data(), Device::cpu(), nullptr);
    tensor.data = downloaded.data() - low;
  }
  std::string gathered;
  if (!is_row_major(tensor)) {
    gathered.resize(bytes);
    gather(tensor, gathered.data());
    tensor.data = gathered.data();
  }
  file.write({static_cast<const char*>(tensor.data), bytes});
}

}  // namespace

FileMetadata parse_metadata(std::string_view json) {
  return metadata_in(parse_json_object<nlohmann::json>(json));
}
std::string to_json(const FileMetadata& metadata) { return dump_json(nlohmann::json(metadata)); }

FileHeader parse_header(std::string_view json, std::uint64_t data_bytes) {
  const auto parsed = with_context("its header", [&] { return parse_json_object<nlohmann::json>(json); });
  FileHeader header;
  for (const auto& item : parsed.items()) {
    if (item.key() == kMetadataKey) {
      header.metadata = metadata_in(item.value());
    } else {
      header.tensors[item.key()] =
          with_context("tensor " + quote(item.key()), [&] { return parse_entry(item.value()); });
    }
  }
  check_coverage(header, data_bytes);
  return header;
}

Reader::Reader(const std::filesystem::path& path) : name_(printable(path.native())), file_(File::open(path)) {
  const auto file_bytes = file_.size();
  with_context(name_, [&] {
    if (!file_bytes) throw InvalidInput("it must be a regular file, not a pipe");
    read_header(*file_bytes);
  });
}

void Reader::read_header(std::uint64_t file_bytes) {
  if (file_bytes < kLengthBytes)
    throw InvalidInput(fmt::format("it is truncated: it has only {} bytes", file_bytes));
  std::array<char, kLengthBytes> start{};
  file_.read_at(0, start.data(), start.size());
  const auto length = std::bit_cast<std::uint64_t>(start);
  if (length > kLargestHeader) {
    throw InvalidInput(fmt::format("it is not a safetensors file: its header would be over {} bytes{}",
                                   kLargestHeader, guess_other_format({start.data(), start.size()})));
  }
  data_start_ = kLengthBytes + length;
  if (data_start_ > file_bytes) {
    throw InvalidInput(
        fmt::format("it is truncated: its header needs {} bytes, and it has {}", data_start_, file_bytes));
  }
  std::string json(length, '\0');
  file_.read_at(kLengthBytes, json.data(), json.size());
  header_ = parse_header(json, file_bytes - data_start_);
}

const TensorEntry& Reader::entry_of(const std::string& name) const {
  const auto found = header_.tensors.find(name);
  if (found == header_.tensors.end()) {
    constexpr std::size_t kMostListed = 8;
    std::vector<std::string> names;
    for (const auto& [other, entry] : header_.tensors) {
      names.push_back(names.size() < kMostListed ? quote(other) : "…");
      if (names.size() > kMostListed) break;
    }
    throw InvalidInput(fmt::format("{}: it has no tensor {}; it holds {}", name_, quote(name),
                                   names.empty() ? "none" : join(names, ", ")));
  }
  return found->second;
}

TensorView Reader::describe(const std::string& name) const {
  const TensorEntry& entry = entry_of(name);
  return with_context(fmt::format("{}: tensor {}", name_, quote(name)), [&] {
    const std::optional<DType> dtype = from_safetensors_name(entry.dtype);
    if (!dtype) throw InvalidInput(fmt::format("its dtype {} is not supported", quote(entry.dtype)));
    const Extents shape(entry.shape);
    // The other sizes of an empty tensor may still overflow.
    static_cast<void>(packed_bytes(*dtype, shape));
    return TensorView(nullptr, *dtype, Device::cpu(), shape);
  });
}

OwnedTensor Reader::read(const std::string& name) const {
  const TensorEntry& entry = entry_of(name);
  if (const std::optional<DType> dtype = from_safetensors_name(entry.dtype);
      !dtype || !is_compute_type(*dtype))
    throw InvalidInput(fmt::format("{}: tensor {}: its dtype is {}. Save it as F16, BF16 or F32", name_,
                                   quote(name), quote(entry.dtype)));
  const TensorView described = describe(name);
  OwnedTensor tensor(described.dtype, described.shape);
  read_into(entry, tensor.view().data);
  return tensor;
}

std::string Reader::read_bytes(const TensorEntry& entry) const {
  std::string bytes(entry.end - entry.begin, '\0');
  read_into(entry, bytes.data());
  return bytes;
}

void Reader::read_into(const TensorEntry& entry, void* to) const {
  read_part(entry, 0, entry.end - entry.begin, to);
}

void Reader::read_part(const TensorEntry& entry, std::size_t offset, std::size_t bytes, void* to) const {
  file_.read_at(data_start_ + entry.begin + offset, to, bytes);
}

void write(const std::filesystem::path& path, const std::map<std::string, ConstTensorView>& tensors,
           const FileMetadata& metadata) {
  // Wider types go first, so that every tensor is aligned for a reader that maps the file.
  std::vector<std::pair<std::string, ConstTensorView>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& named) { return named.second.dtype.bits; });
  nlohmann::json header = nlohmann::json::object();
  if (!metadata.empty()) header[std::string(kMetadataKey)] = metadata;
  for (std::uint64_t offset = 0; const auto& [name, tensor] : ordered) {
    if (name == kMetadataKey) throw InvalidInput(fmt::format("a tensor cannot be named {}", quote(name)));
    const std::string_view dtype = safetensors_name(tensor.dtype);
    if (dtype.empty())
      throw Unsupported(
          fmt::format("safetensors has no type for {}, which is {}", quote(name), name_of(tensor.dtype)));
    const std::uint64_t end = offset + packed_bytes(tensor.dtype, tensor.shape);
    header[name] = {{"dtype", dtype},
                    {"shape", std::vector(tensor.shape.begin(), tensor.shape.end())},
                    {"data_offsets", {offset, end}}};
    offset = end;
  }

  std::string json = dump_json(header);
  json.resize(round_up<std::size_t>(json.size(), kLengthBytes), ' ');
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(std::uint64_t{json.size()});
  ReplacedFile file(path);
  file.write({length.data(), length.size()});
  file.write(json);
  for (const auto& [name, tensor] : ordered) write_elements(tensor, file);
  file.commit();
}

}  // namespace fullwarp::safetensors
