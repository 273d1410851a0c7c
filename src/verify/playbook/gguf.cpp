#include "verify/playbook/gguf.hpp"

#include <fmt/core.h>

#include <array>
#include <cstring>

#include "base/error_context.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace fullwarp::verify {
namespace {

// The types that are not whole numbers.
constexpr std::uint32_t kGgufFloat32 = 6;
constexpr std::uint32_t kGgufString = 8;
constexpr std::uint32_t kGgufArray = 9;
constexpr std::uint32_t kGgufFloat64 = 12;

class GgufReader {
 public:
  explicit GgufReader(const File& file) : file_(&file), size_(file.size().value_or(0)) {}

  GgufHeader read() {
    if (size_ < 4 || take(4) != "GGUF") throw InvalidInput("it is not a GGUF file");
    const std::uint64_t version = number(4);
    if (version != 2 && version != 3)
      throw InvalidInput(
          fmt::format("it has GGUF version {}; only 2 and 3, little-endian, are read", version));
    skip(8);  // The count of tensors.
    GgufHeader header{.file_bytes = size_};
    for (std::uint64_t left = number(8); left > 0; --left) {
      const std::string key = text();
      const std::uint64_t type = number(4);
      if (key == "general.architecture" && type == kGgufString) {
        header.architecture = text();
      } else if (auto values = value(type, 0); !values.empty()) {
        header.numbers[key] = std::move(values);
      }
    }
    if (header.architecture.empty())
      throw InvalidInput("it names no architecture. Of a split model, give the first part");
    for (const auto& [key, values] : std::map(header.numbers)) {
      if (key.starts_with(header.architecture + "."))
        header.numbers[key.substr(header.architecture.size() + 1)] = values;
    }
    return header;
  }

 private:
  /// Empty for what is not whole numbers.
  // NOLINTNEXTLINE(misc-no-recursion): lists nest, to a bounded depth.
  std::vector<std::uint64_t> value(std::uint64_t type, int depth) {
    // The size of a value, by its type.
    constexpr std::array<std::uint64_t, 13> kBytes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    constexpr int kDeepest = 4;
    if (type >= kBytes.size() || depth > kDeepest)
      throw InvalidInput(fmt::format("its header is damaged near byte {}", at_));
    if (type == kGgufString) {
      skip(number(8));
      return {};
    }
    if (type != kGgufArray) {
      const std::uint64_t bits = number(kBytes.at(type));
      return type == kGgufFloat32 || type == kGgufFloat64 ? std::vector<std::uint64_t>() : std::vector{bits};
    }
    const std::uint64_t element = number(4);
    const std::uint64_t count = number(8);
    require(count);
    std::vector<std::uint64_t> values;
    for (std::uint64_t i = 0; i < count; ++i) {
      const std::vector<std::uint64_t> one = value(element, depth + 1);
      // Longer lists are the tokenizer's.
      if (count <= kMostLayers && one.size() == 1) values.push_back(one.front());
    }
    return values;
  }

  void require(std::uint64_t bytes) const {
    if (bytes > size_ - at_)
      throw InvalidInput(fmt::format("its header is cut short or damaged near byte {}", at_));
  }

  void skip(std::uint64_t bytes) {
    require(bytes);
    at_ += bytes;
  }

  std::string_view take(std::uint64_t bytes) {
    const std::uint64_t start = at_;
    skip(bytes);
    if (at_ > window_start_ + window_.size()) {
      window_start_ = start;
      window_.resize(std::min<std::uint64_t>(kMiB, size_ - start));
      file_->read_at(start, window_.data(), window_.size());
    }
    return std::string_view(window_).substr(start - window_start_, bytes);
  }

  std::uint64_t number(std::uint64_t bytes) {
    std::uint64_t value = 0;
    std::memcpy(&value, take(bytes).data(), bytes);
    return value;
  }

  std::string text() {
    constexpr std::uint64_t kLongestKey = 65535;
    const std::uint64_t bytes = number(8);
    if (bytes > kLongestKey) throw InvalidInput(fmt::format("its header is damaged near byte {}", at_));
    return std::string(take(bytes));
  }

  const File* file_;
  std::uint64_t size_;
  std::uint64_t at_ = 0;
  std::string window_;
  std::uint64_t window_start_ = 0;
};

/// The parts are named as in model-00001-of-00003.gguf.
std::uint64_t bytes_of_other_parts(const std::string& first, std::uint64_t parts) {
  const std::size_t mark = first.rfind("-00001-of-");
  if (mark == std::string::npos)
    throw InvalidInput("it is one part of a split model, but not named as the first");
  std::uint64_t bytes = 0;
  for (std::uint64_t part = 2; part <= parts; ++part)
    bytes += File::open(fmt::format("{}-{:05}{}", first.substr(0, mark), part, first.substr(mark + 6)))
                 .size()
                 .value_or(0);
  return bytes;
}

}  // namespace

GgufHeader read_gguf_header(const std::filesystem::path& path) {
  const File file = File::open(path);
  return with_context(printable(path.native()), [&] {
    GgufHeader header = GgufReader(file).read();
    const auto parts = header.numbers.find("split.count");
    if (parts != header.numbers.end() && parts->second.front() > 1)
      header.file_bytes += bytes_of_other_parts(path, parts->second.front());
    return header;
  });
}

}  // namespace fullwarp::verify
