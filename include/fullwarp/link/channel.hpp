#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fullwarp/link/frame.hpp"
#include "fullwarp/link/pool.hpp"

// Tensors from one process to others, through shared memory. One holder's write never changes another's
// tensor. docs/link.md has the rules. Any thread may call any function, and each that waits throws
// `TimedOut`. With no timeout, a wait that nothing would end throws an `Error` that says why.
namespace fullwarp::link {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

enum class Delivery : std::uint8_t {
  /// Every reader gets each message that is published while it is attached.
  broadcast,
  /// One reader gets each message.
  queue,
};

struct ChannelOptions {
  Device device{};
  Delivery delivery = Delivery::broadcast;
  /// The pool's size at the start.
  std::size_t initial_bytes = 0;
  /// Its limit. Empty for 1 GiB, or room for four of the largest message if that is more.
  std::optional<std::size_t> max_bytes{};
  /// Messages that may be published and not yet released.
  std::size_t depth = 64;
  OnWait on_wait{};
  /// Every holder gets the same memory, with no copy and no new mapping, so a write by one shows in all.
  bool shared_writes = false;
};

/// Whether readers finished with a channel's messages.
struct Receipt {
  /// Times that a reader died, aborted or left before it had finished with a message.
  std::size_t unfinished = 0;
  /// In a broadcast: the readers that were attached for every message.
  std::size_t steady_readers = 0;
};

struct ChannelStatus {
  struct Reader {
    /// Zero if it is in another PID namespace.
    int pid = 0;
    /// Messages that it has yet to release.
    std::size_t held = 0;
  };

  std::string name;
  int pid = 0;
  Delivery delivery = Delivery::broadcast;
  /// Empty on the CPU.
  std::string gpu_uuid{};
  std::vector<Reader> readers{};
  std::size_t published = 0, in_flight = 0;
  /// Messages that were freed because a reader died or left before it had released them.
  std::size_t abandoned = 0;
  /// Those of them that it had not even received.
  std::size_t missed = 0;
  PoolStatistics pool{};
};

class Publisher {
 public:
  /// Throws `InvalidInput` if this user has a channel of that name already.
  explicit Publisher(std::string_view name, const ChannelOptions& options = {});
  Publisher(Publisher&&) noexcept;
  Publisher& operator=(Publisher&&) = delete;
  ~Publisher();

  void wait_for_readers(std::size_t count, Timeout timeout = {});

  /// A packed tensor with room in the channel's pool, to be filled on `stream`. It waits while the pool is
  /// full.
  [[nodiscard]] Tensor borrow(DType type, const Extents& shape, Stream stream = nullptr,
                              Timeout timeout = {});

  /// Waits for a reader and for room, but not for the GPU: readers get the message once the work that is now
  /// on `stream` has ended. They get the tensors' values as of this call. A large borrowed tensor on the CPU,
  /// or any view of one, is not copied; nor is any borrowed tensor with `shared_writes`.
  void publish(std::span<const NamedTensor> tensors, Bytes bytes = {}, Stream stream = nullptr,
               Timeout timeout = {});

  /// Waits until every message has been received, though readers may still hold some.
  void wait_until_received(Timeout timeout = {});
  /// Waits until each reader has finished with every message, by releasing it or asking for the next; or has
  /// gone.
  [[nodiscard]] Receipt wait_until_finished(Timeout timeout = {});
  /// Waits until every message has been released.
  void flush(Timeout timeout = {});

  /// Readers still get all that was published. The name is free again.
  void close();
  /// The same, but readers then get `PeerLost`. The destructor does this while an exception passes.
  void abort();

  [[nodiscard]] ChannelStatus status() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// It is released when it, its copies and all its tensors are gone, and its streams have done their work.
struct Message {
  /// Counts the channel's messages from 0.
  std::uint64_t sequence = 0;
  std::vector<NamedTensor> tensors{};
  Bytes bytes{};
  /// Also each tensor's.
  std::shared_ptr<Owner> owner{};

  /// Throws `InvalidInput`.
  [[nodiscard]] const Tensor& at(std::string_view name) const;
};

class Reader {
 public:
  /// Waits for the channel to appear. Throws `Unsupported` if its GPU is not visible here.
  explicit Reader(std::string_view name, Timeout timeout = {}, OnWait on_wait = {});
  Reader(Reader&&) noexcept = default;
  Reader& operator=(Reader&&) = delete;
  ~Reader();

  /// By this process's own numbering.
  [[nodiscard]] Device device() const;

  /// Empty once the channel is closed and all has been received. Throws `PeerLost`. The tensors are
  /// complete; `stream` is where they will be used. After `OutOfMemory`, the next call tries the same
  /// message.
  [[nodiscard]] std::optional<Message> receive(Stream stream = nullptr, Timeout timeout = {});

  /// Takes no more. Messages that it has received stay valid.
  void close();
  /// The same, but the last message counts as unfinished. Call it while that message is still held.
  void abort();

 private:
  class State;
  std::shared_ptr<State> state_;
};

/// This user's channels, by name. One whose publisher is stopped has only its name and process.
[[nodiscard]] std::vector<ChannelStatus> list_channels();

}  // namespace fullwarp::link
