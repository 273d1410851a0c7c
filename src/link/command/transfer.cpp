#include "link/command/transfer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "base/arithmetic.hpp"
#include "base/error_context.hpp"
#include "base/interrupt.hpp"
#include "base/json.hpp"
#include "base/new_file.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "link/aligned_bytes.hpp"
#include "link/layout.hpp"
#include "tensor/safetensors.hpp"

namespace fullwarp::link {
namespace {

/// A file's metadata goes as the message's bytes: a frame of this type, holding a JSON object.
constexpr std::uint16_t kMetadataFrame = 0xFF03;

/// The tensors of a file, with no data yet, and the room that they take in a row.
struct Contents {
  std::vector<NamedTensor> tensors;
  std::size_t bytes = 0;
};

Contents contents_of(const safetensors::Reader& file, const std::string& path) {
  Contents contents;
  for (const auto& [name, described] : file.header().tensors) {
    const safetensors::Entry& entry = described;
    const Tensor tensor = with_context(fmt::format("{}: tensor {}", printable(path), quote(name)), [&] {
      const std::optional<ElementType> type = from_safetensors_name(entry.dtype);
      if (!type) throw InvalidInput(fmt::format("its dtype {} cannot be sent", quote(entry.dtype)));
      const Tensor shaped{.type = *type, .shape = Extents(entry.shape)};
      if (shaped.bytes() != entry.end - entry.begin) throw InvalidInput("its shape does not fit its data");
      return shaped;
    });
    contents.bytes += round_up(tensor.bytes(), kTensorAlignment);
    contents.tensors.push_back({name, tensor});
  }
  return contents;
}

std::vector<std::byte> metadata_frame(const safetensors::Header& header) {
  if (header.metadata.empty()) return {};
  const std::string json = dump_json(nlohmann::json(header.metadata));
  std::vector<std::byte> frame(kFrameHeaderBytes + json.size());
  pack(kMetadataFrame, std::as_bytes(std::span(json)), frame);
  return frame;
}

std::optional<std::map<std::string, std::string>> metadata_in(Bytes bytes) {
  try {
    const Frame frame = unpack(bytes);
    if (frame.type != kMetadataFrame || frame.size() != bytes.size()) return std::nullopt;
    return parse_json_object<nlohmann::json>(
               {reinterpret_cast<const char*>(frame.payload.data()), frame.payload.size()})
        .get<std::map<std::string, std::string>>();
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void send_file(Publisher& publisher, const std::string& path, const Sending& sending) {
  const safetensors::Reader file(path);
  Contents contents = contents_of(file, path);
  // On a GPU, a borrowed tensor would take the file's size twice.
  const bool is_staged = sending.device.is_cuda();
  const AlignedBytes staged = is_staged ? allocate_aligned(contents.bytes) : nullptr;
  const Tensor space =
      is_staged ? Tensor{staged.get()}
                : publisher.borrow(ElementType::named("uint8"), {static_cast<std::int64_t>(contents.bytes)},
                                   nullptr, sending.timeout);
  auto* next = static_cast<std::byte*>(space.data);
  for (auto& [name, tensor] : contents.tensors) {
    stop_if_interrupted();
    tensor.data = std::exchange(next, next + round_up(tensor.bytes(), kTensorAlignment));
    file.read_into(file.header().tensors.at(name), tensor.data);
  }
  publisher.publish(contents.tensors, metadata_frame(file.header()), nullptr, sending.timeout);
}

void write_message(const Message& message, const std::filesystem::path& path) {
  std::vector<safetensors::Packed> tensors;
  std::deque<std::string> copies;
  std::set<std::string> names{"__metadata__"};
  for (const auto& [name, given] : message.tensors) {
    if (safetensors_name(given.type).empty())
      throw Unsupported(
          fmt::format("safetensors has no type for {}, which is {}", quote(name), given.type.name()));
    Tensor tensor = given;
    if (tensor.device.is_cuda()) {
      // All that it reaches, since it may have gaps.
      const Reach reach = reach_of(tensor);
      Tensor copy{copies.emplace_back(static_cast<std::size_t>(reach.high - reach.low), '\0').data(),
                  ElementType::named("uint8"),
                  Device::cpu(),
                  {reach.high - reach.low}};
      copy_into(copy,
                {static_cast<std::byte*>(tensor.data) + reach.low, copy.type, tensor.device, copy.shape},
                nullptr);
      tensor.data = static_cast<std::byte*>(copy.data) - reach.low;
    }
    if (!is_row_major(tensor)) {
      gather(tensor, reinterpret_cast<std::byte*>(copies.emplace_back(tensor.bytes(), '\0').data()));
      tensor.data = copies.back().data();
    }
    tensors.push_back({unique_name(name, names),
                       std::string(safetensors_name(tensor.type)),
                       {tensor.shape.begin(), tensor.shape.end()},
                       {static_cast<const char*>(tensor.data), tensor.bytes()}});
  }
  const auto metadata = metadata_in(message.bytes);
  if (!metadata && !message.bytes.empty())
    tensors.push_back({unique_name("__bytes__", names),
                       "U8",
                       {std::ssize(message.bytes)},
                       {reinterpret_cast<const char*>(message.bytes.data()), message.bytes.size()}});
  write_new_file(path, [&](const std::filesystem::path& temporary) {
    safetensors::write(temporary, std::move(tensors),
                       metadata.value_or(std::map<std::string, std::string>()));
  });
}

}  // namespace

void send_files(const Sending& sending, const Progress& progress) {
  std::size_t largest = 0;
  for (const std::string& path : sending.files)
    largest = std::max(largest, contents_of(safetensors::Reader(path), path).bytes);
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
      sending.channel, ChannelOptions{.device = sending.device,
                                      .delivery = sending.delivery,
                                      .initial_bytes = largest,
                                      .max_bytes = (2 * sending.readers + 1) * largest + kMiB,
                                      .on_wait = on_wait});
  progress(fmt::format("waiting for {} on {}",
                       sending.readers == 1 ? "a receiver" : fmt::format("{} receivers", sending.readers),
                       sending.channel));
  channel.wait_for_readers(sending.readers, sending.timeout);
  has_begun = true;
  for (const std::string& path : sending.files) {
    progress("sending " + path);
    send_file(channel, path, sending);
  }
  is_all_published = true;
  const Receipt receipt = channel.wait_until_finished(sending.timeout);
  // Receivers that have stored every file get a clean end, whatever became of the others.
  channel.close();
  if (receipt.unfinished > 0 ||
      (sending.delivery == Delivery::broadcast && receipt.steady_readers < sending.readers))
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
