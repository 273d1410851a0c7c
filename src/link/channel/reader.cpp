#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "core/text.hpp"
#include "link/channel/after_streams.hpp"
#include "link/channel/attachment.hpp"
#include "link/short_lock.hpp"
#include "link/wire/cursor.hpp"

namespace fullwarp::link {

/// The reader and each message that it has received share it, so the connection lasts as long as any of them.
class Reader::State : public std::enable_shared_from_this<State> {
 public:
  State(std::string_view name, Deadline deadline, OnWait on_wait)
      : name_(name),
        on_wait_(std::move(on_wait)),
        attachment_(Attachment::open(name, deadline, on_wait_)),
        board_(attachment_->board()),
        seat_(attachment_->welcome().seat),
        device_(attachment_->pool().device),
        next_(attachment_->welcome().first_sequence) {
    if (device_.is_cuda()) after_streams_ = std::make_unique<AfterStreams>(device_.index);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    if (birthplace_.is_here()) {
      board_.seat(seat_).has_left = 1;
      return;
    }
    // A forked child has neither the thread nor the GPU's context.
    leak(after_streams_);
    leak(attachment_);
  }

  [[nodiscard]] Device device() const { return device_; }

  std::optional<Message> receive(Stream stream, Deadline deadline) {
    birthplace_.require_here("a reader");
    std::optional<Message> message;
    const auto is_ready = [&] {
      const std::scoped_lock lock(mutex_);
      if (is_closed_) return true;
      // Read first: all that was published before the end is then sure to be seen below.
      const bool has_ended = board_.header().is_closed != 0;
      if (take_next(stream, message) || has_ended) return true;
      if (attachment_->has_hung_up())
        throw PeerLost(fmt::format("the publisher of {} ended without closing it", quote(name_)));
      return false;
    };
    const auto on_pause = [&] {
      if (on_wait_) on_wait_();
      const std::scoped_lock lock(mutex_);
      attachment_->read_socket();
    };
    if (!board_.header().to_readers.wait(deadline, is_ready, on_pause))
      throw TimedOut(fmt::format("no message came on the channel {}", quote(name_)));
    return message;
  }

  void close() {
    if (!birthplace_.is_here()) return;
    const std::scoped_lock lock(mutex_);
    if (std::exchange(is_closed_, true)) return;
    board_.seat(seat_).stop_stamp = next_ + 1;
    board_.header().to_publisher.ring();
    board_.header().to_readers.ring();
  }

 private:
  class Lease final : public Owner {
   public:
    Lease(std::shared_ptr<State> state, std::size_t slot) : state_(std::move(state)), slot_(slot) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    // NOLINTNEXTLINE(bugprone-exception-escape): only without memory, when no release could be queued.
    ~Lease() override {
      if (!state_->birthplace_.is_here()) return;
      if (state_->after_streams_) {
        state_->after_streams_->run(
            streams_, [state = state_, slot = slot_](const std::exception_ptr&) { state->give_back(slot); });
      } else {
        state_->give_back(slot_);
      }
    }

    void used_on(Stream stream) override {
      if (!state_->after_streams_) return;
      const std::scoped_lock lock(mutex_);
      if (std::ranges::count(streams_, stream) == 0) streams_.push_back(stream);
    }

   private:
    std::shared_ptr<State> state_;
    std::size_t slot_;
    std::mutex mutex_;
    std::vector<Stream> streams_;
  };

  bool take_next(Stream stream, std::optional<Message>& message) {
    const bool is_queue = attachment_->welcome().is_queue != 0;
    for (;; ++next_) {
      const Board::Entry& entry = board_.entry(next_);
      std::uint64_t stamp = entry.stamp;
      if (stamp <= next_) return false;
      if (stamp != next_ + 1) {
        if (!is_queue || (stamp - 1 - next_) % board_.depth() != 0)
          refuse_malformed("the channel's ring is damaged");
        // Others have taken all that the ring has gone past.
        next_ = stamp - 1 - board_.depth();
        continue;
      }
      const std::uint64_t slot = entry.slot;
      const std::uint64_t offset = entry.note_offset;
      const std::uint64_t bytes = entry.note_bytes;
      if (slot >= board_.depth()) refuse_malformed("the channel's ring is damaged");
      // If the claim holds, the entry cannot have been written over while we read it.
      if (is_queue && !board_.claim(slot).compare_exchange_strong(stamp, Board::claimed_by(seat_))) continue;
      Message& taken = message.emplace(
          Message{.sequence = next_++, .owner = std::make_shared<Lease>(shared_from_this(), slot)});
      // The publisher looks at this only now and then, so it needs no bell.
      board_.seat(seat_).next_sequence.store(next_, std::memory_order_release);
      taken.owner->used_on(stream);
      read_contents(attachment_->note_at(offset, bytes), taken);
      return true;
    }
  }

  void read_contents(Bytes note, Message& message) {
    try {
      read_note(note, attachment_->pool(), message);
    } catch (const FrameError&) {
      // The pool may have grown. Its new chunks then wait on the socket.
      attachment_->read_socket();
      read_note(note, attachment_->pool(), message);
    }
  }

  void give_back(std::size_t slot) {
    {
      const std::scoped_lock lock(return_mutex_);
      board_.return_word(seat_, returns_) = Board::returned(returns_, slot);
      ++returns_;
    }
    board_.header().to_publisher.ring();
  }

  const std::string name_;
  const OnWait on_wait_;
  const Birthplace birthplace_;
  std::unique_ptr<Attachment> attachment_;
  const Board board_;
  const std::size_t seat_;
  const Device device_;
  std::unique_ptr<AfterStreams> after_streams_;

  std::mutex mutex_;
  ShortLock return_mutex_;
  std::uint64_t next_, returns_ = 0;
  bool is_closed_ = false;
};

Reader::Reader(std::string_view name, Timeout timeout, OnWait on_wait)
    : state_(std::make_shared<State>(name, deadline_after(timeout), std::move(on_wait))) {}

Reader::~Reader() {
  if (state_) state_->close();
}

Device Reader::device() const { return state_->device(); }
std::optional<Message> Reader::receive(Stream stream, Timeout timeout) {
  return state_->receive(stream, deadline_after(timeout));
}
void Reader::close() { state_->close(); }

const Tensor& Message::at(std::string_view name) const {
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  if (found == tensors.end()) throw InvalidInput(fmt::format("the message has no tensor {}", quote(name)));
  return found->tensor;
}

}  // namespace fullwarp::link
