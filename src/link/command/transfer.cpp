#include "link/command/transfer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "link/aligned_bytes.hpp"
#include "link/command/new_file.hpp"
#include "tensor/safetensors.hpp"

namespace fullwarp::link {
namespace {

/// A file's metadata goes as the message's bytes: a frame of this type, holding a JSON object.
constexpr std::uint16_t kMetadataFrame = 0xFF03;

/// The tensors of a file, with no data yet, and the size that they take end to end.
struct FileTensors {
  std::vector<NamedTensor> tensors;
  std::size_t bytes = 0;
};

FileTensors tensors_of(const safetensors::Reader& file) {
  FileTensors contents;
  for (const auto& [name, entry] : file.header().tensors) {
    const TensorView described = file.describe(name);
    const Tensor tensor{.type = described.dtype, .shape = described.shape};
    contents.bytes += round_up(tensor.bytes(), kTensorAlignment);
    contents.tensors.push_back({name, tensor});
  }
  return contents;
}

std::vector<std::byte> metadata_frame(const safetensors::FileHeader& header) {
  if (header.metadata.empty()) return {};
  const std::string json = safetensors::to_json(header.metadata);
  std::vector<std::byte> frame(kFrameHeaderBytes + json.size());
  pack(kMetadataFrame, std::as_bytes(std::span(json)), frame);
  return frame;
}

/// Empty if the bytes are anything else, as another publisher's may be.
std::optional<safetensors::FileMetadata> metadata_in(Bytes bytes) {
  try {
    const Frame frame = unpack(bytes);
    if (frame.type != kMetadataFrame || frame.size() != bytes.size()) return std::nullopt;
    return safetensors::parse_metadata(
        {reinterpret_cast<const char*>(frame.payload.data()), frame.payload.size()});
  } catch (const InvalidInput&) {
    return std::nullopt;
  }
}

void send_file(Publisher& publisher, const std::string& path, const SendOptions& options) {
  const safetensors::Reader file(path);
  FileTensors contents = tensors_of(file);
  // On a GPU, a borrowed tensor would take the file's size twice.
  const bool is_staged = options.device.is_cuda();
  const AlignedBytes staged = is_staged ? allocate_aligned(contents.bytes) : nullptr;
  const Tensor space = is_staged ? Tensor{staged.get()}
                                 : publisher.borrow(DType::uint8, {static_cast<std::int64_t>(contents.bytes)},
                                                    nullptr, options.timeout);
  auto* next = static_cast<std::byte*>(space.data);
  for (auto& [name, tensor] : contents.tensors) {
    stop_if_interrupted();
    tensor.data = std::exchange(next, next + round_up(tensor.bytes(), kTensorAlignment));
    file.read_into(file.header().tensors.at(name), tensor.data);
  }
  publisher.publish(contents.tensors, metadata_frame(file.header()), nullptr, options.timeout);
}

void write_message(const Message& message, const std::filesystem::path& path) {
  std::map<std::string, ConstTensorView> tensors;
  std::set<std::string> names{std::string(safetensors::kMetadataKey)};
  for (const auto& [name, tensor] : message.tensors) tensors[unique_name(name, names)] = tensor.view();
  const std::optional<safetensors::FileMetadata> metadata = metadata_in(message.bytes);
  if (!metadata && !message.bytes.empty())
    tensors[unique_name("__bytes__", names)] = {
        message.bytes.data(), DType::uint8, Device::cpu(), {std::ssize(message.bytes)}};
  write_new_file(path, [&](const std::filesystem::path& temporary) {
    safetensors::write(temporary, tensors, metadata.value_or(safetensors::FileMetadata()));
  });
}

}  // namespace

void send_files(const SendOptions& options, const Progress& progress) {
  std::size_t largest = 0;
  for (const std::string& path : options.files)
    largest = std::max(largest, tensors_of(safetensors::Reader(path)).bytes);
  std::optional<Publisher> publisher;
  bool has_begun = false;
  bool is_all_published = false;
  // A receiver that came later would lack the earlier files, so it is not waited for.
  const auto on_wait = [&] {
    stop_if_interrupted();
    if (!has_begun) return;
    const ChannelStatus status = publisher->status();
    if (status.readers.empty() && (!is_all_published || status.in_flight > 0))
      throw PeerLost(
          "every receiver has gone before it had stored all the files. Its own output may say why");
  };
  // Room for the next file in one piece, wherever those lie that the receivers still hold.
  Publisher& channel = publisher.emplace(
      options.channel, ChannelOptions{.device = options.device,
                                      .delivery = options.delivery,
                                      .initial_bytes = largest,
                                      .max_bytes = (2 * options.readers + 1) * largest + kMiB,
                                      .on_wait = on_wait});
  progress(fmt::format("waiting for {} on {}",
                       options.readers == 1 ? "a receiver" : fmt::format("{} receivers", options.readers),
                       options.channel));
  channel.wait_for_readers(options.readers, options.timeout);
  has_begun = true;
  for (const std::string& path : options.files) {
    progress("sending " + path);
    send_file(channel, path, options);
  }
  is_all_published = true;
  const Receipt receipt = channel.wait_until_finished(options.timeout);
  // Receivers that have stored every file get a clean end, whatever became of the others.
  channel.close();
  if (receipt.unfinished > 0 ||
      (options.delivery == Delivery::broadcast && receipt.steady_readers < options.readers))
    throw PeerLost("a receiver has gone before it had stored all its files. Its own output may say why");
}

void receive_files(const std::string& channel, const std::filesystem::path& folder, Timeout timeout,
                   const Progress& progress) {
  make_folder(folder);
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    const std::string stem = entry.path().stem();
    if (entry.path().extension() == ".safetensors" &&
        stem.find_first_not_of("0123456789") == std::string::npos)
      throw InvalidInput(fmt::format("{} is there already, and could be overwritten. Choose another folder",
                                     quote(entry.path().native())));
  }
  require_writable(folder / "0.safetensors");
  progress("waiting for a sender on " + channel);
  Reader reader(channel, timeout, stop_if_interrupted);
  for (std::size_t count = 0; const std::optional<Message> message = reader.receive(nullptr, timeout);
       ++count) {
    const std::filesystem::path path = folder / fmt::format("{}.safetensors", count);
    try {
      write_message(*message, path);
    } catch (...) {
      // Releasing the message would otherwise tell the sender that the file is stored.
      reader.abort();
      throw;
    }
    progress("wrote " + path.native());
    stop_if_interrupted();
  }
}

}  // namespace fullwarp::link
