#include "tensor/safetensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "base/arithmetic.hpp"
#include "base/error_context.hpp"
#include "base/json.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "tensor/dtype.hpp"
#include "tensor/shape.hpp"

namespace fullwarp::safetensors {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian, and we do not swap");

constexpr std::uint64_t kLengthBytes = 8;
constexpr std::uint64_t kLargestHeader = 100'000'000;
constexpr std::string_view kMetadataKey = "__metadata__";

constexpr auto kOurTypes =
    std::to_array<Named<DType>>({{"F16", DType::fp16}, {"BF16", DType::bf16}, {"F32", DType::fp32}});

constexpr auto kBitsOfType = std::to_array<Named<std::uint64_t>>(
    {{"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8}, {"U8", 8},   {"I8", 8},    {"F8_E5M2", 8},
     {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"I16", 16},    {"U16", 16}, {"F16", 16}, {"BF16", 16}, {"I32", 32},
     {"U32", 32},    {"F32", 32},    {"C64", 64},    {"F64", 64}, {"I64", 64}, {"U64", 64}});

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

/// A dtype newer than this table passes: the tensor cannot be read, but its neighbours can.
void check_size(const Entry& entry) {
  const auto* type = std::ranges::find(kBitsOfType, entry.dtype, &Named<std::uint64_t>::name);
  if (type == kBitsOfType.end()) return;
  std::uint64_t bits = type->value;
  for (const std::int64_t size : entry.shape) {
    if (__builtin_mul_overflow(bits, size, &bits)) throw InvalidInput("its size overflows");
  }
  if (bits % 8 != 0 || bits / 8 != entry.end - entry.begin) {
    throw InvalidInput(fmt::format("its shape and dtype need {} bytes, but its offsets span {}", bits / 8,
                                   entry.end - entry.begin));
  }
}

Entry parse_entry(const nlohmann::json& json) {
  if (!json.is_object() || !json.contains("dtype") || !json["dtype"].is_string())
    throw InvalidInput("it has no dtype");
  const std::vector<std::int64_t> offsets = counts_in(json, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    throw InvalidInput("`data_offsets` must be a start and an end");
  Entry entry{json["dtype"].get<std::string>(), counts_in(json, "shape"),
              static_cast<std::uint64_t>(offsets[0]), static_cast<std::uint64_t>(offsets[1])};
  check_size(entry);
  return entry;
}

std::map<std::string, std::string> parse_metadata(const nlohmann::json& json) {
  if (json.is_null()) return {};
  if (!json.is_object() || !std::ranges::all_of(json, [](const auto& value) { return value.is_string(); })) {
    throw InvalidInput("its metadata must hold only strings");
  }
  return json.get<std::map<std::string, std::string>>();
}

void check_coverage(const Header& header, std::uint64_t data_bytes) {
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

}  // namespace

Header parse_header(std::string_view json, std::uint64_t data_bytes) {
  const auto parsed = with_context("its header", [&] { return parse_json_object<nlohmann::json>(json); });
  Header header;
  for (const auto& item : parsed.items()) {
    if (item.key() == kMetadataKey) {
      header.metadata = parse_metadata(item.value());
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

Tensor Reader::read(const std::string& name) const {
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
  const Entry& entry = found->second;
  Tensor tensor = with_context(fmt::format("{}: tensor {}", name_, quote(name)), [&] {
    const auto* type = std::ranges::find(kOurTypes, entry.dtype, &Named<DType>::name);
    if (type == kOurTypes.end()) {
      throw InvalidInput(fmt::format("its dtype is {}. Save it as F16, BF16 or F32", quote(entry.dtype)));
    }
    return Tensor(type->value, Extents(entry.shape));
  });
  file_.read_at(data_start_ + entry.begin, tensor.view().data, tensor.bytes());
  return tensor;
}

std::string Reader::read_bytes(const Entry& entry) const {
  std::string bytes(entry.end - entry.begin, '\0');
  read_into(entry, bytes.data());
  return bytes;
}

void Reader::read_into(const Entry& entry, void* to) const {
  file_.read_at(data_start_ + entry.begin, to, entry.end - entry.begin);
}

void write(const std::filesystem::path& path, const std::map<std::string, ConstTensorView>& tensors,
           const std::map<std::string, std::string>& metadata) {
  std::vector<Packed> packed;
  for (const auto& [name, tensor] : tensors) {
    if (name == kMetadataKey || tensor.device.is_cuda() || tensor.strides != packed_strides(tensor.shape))
      throw InvalidInput(
          fmt::format("tensor {} must be packed, on the host, and not named as metadata", quote(name)));
    const std::size_t bytes = element_count(tensor.shape) * static_cast<std::size_t>(size_of(tensor.dtype));
    packed.push_back({name,
                      name_in(kOurTypes, tensor.dtype),
                      {tensor.shape.begin(), tensor.shape.end()},
                      {static_cast<const char*>(tensor.data), bytes}});
  }
  write(path, std::move(packed), metadata);
}

void write(const std::filesystem::path& path, std::vector<Packed> tensors,
           const std::map<std::string, std::string>& metadata) {
  // Wider types go first, so that every tensor is aligned for a reader that maps the file.
  std::ranges::stable_sort(tensors, std::greater(), [](const Packed& tensor) {
    const auto* type = std::ranges::find(kBitsOfType, tensor.dtype, &Named<std::uint64_t>::name);
    return type == kBitsOfType.end() ? 0 : type->value;
  });
  nlohmann::json header = nlohmann::json::object();
  if (!metadata.empty()) header[std::string(kMetadataKey)] = metadata;
  for (std::uint64_t offset = 0; const Packed& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.dtype},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }

  std::string json = dump_json(header);
  json.resize(round_up<std::size_t>(json.size(), kLengthBytes), ' ');
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(std::uint64_t{json.size()});
  ReplacedFile file(path);
  file.write({length.data(), length.size()});
  file.write(json);
  for (const Packed& tensor : tensors) file.write(tensor.bytes);
  file.commit();
}

}  // namespace fullwarp::safetensors
