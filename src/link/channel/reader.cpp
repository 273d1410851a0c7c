#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "base/text.hpp"
#include "link/channel/after_streams.hpp"
#include "link/channel/isolator.hpp"
#include "link/channel/process_failure.hpp"
#include "link/channel/wait_limits.hpp"
#include "link/short_lock.hpp"
#include "link/wire/cursor.hpp"

namespace fullwarp::link {

/// The reader and each message that it has received share it, so the connection lasts as long as any of them.
class Reader::State : public std::enable_shared_from_this<State> {
 public:
  State(std::string_view name, Timeout timeout, OnWait on_wait)
      : name_(name),
        on_wait_(std::move(on_wait)),
        attachment_(Attachment::open(name, timeout, on_wait_)),
        board_(attachment_->board()),
        seat_(attachment_->welcome().seat),
        device_(attachment_->pool().device),
        next_(attachment_->welcome().first_sequence) {
    if (device_.is_cuda()) after_streams_ = std::make_unique<AfterStreams>(device_.index);
    if (attachment_->welcome().shared_writes == 0) isolator_ = std::make_unique<Isolator>(*attachment_);
    board_.seat(seat_).thread = Board::this_thread();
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
    leak(isolator_);
    leak(attachment_);
  }

  [[nodiscard]] Device device() const { return device_; }

  std::optional<Message> receive(Stream stream, Deadline deadline) {
    birthplace_.require_here("a reader");
    Board::Seat& seat = board_.seat(seat_);
    std::optional<Message> message;
    bool is_first_look = true;
    const auto is_ready = [&] {
      const std::scoped_lock lock(mutex_);
      if (is_closed_) return true;
      if (std::exchange(is_first_look, false)) {
        seat.thread.store(Board::this_thread(), std::memory_order_relaxed);
        if (!taken_) seat.finished_before.store(next_, std::memory_order_release);
      }
      // Read first: all that was published before the end is then sure to be seen below.
      const bool has_ended = board_.header().is_closed != 0;
      if (take_next(stream, message) || has_ended) return true;
      if (attachment_->has_hung_up())
        throw PeerLost(fmt::format("the publisher of {} ended without closing it", quote(name_)));
      return false;
    };
    // However the wait ends, the publisher must stop counting on it.
    std::unique_ptr<Board::Word, ClearWord> wait_stamp;
    const auto on_pause = [&] {
      if (on_wait_) on_wait_();
      const bool is_endless = deadline == Deadline::max();
      if (is_endless) seat.wait_limit_ms = static_cast<std::uint64_t>(release_limit().count());
      const std::scoped_lock lock(mutex_);
      attachment_->read_socket();
      if (!is_endless) return;
      if (!wait_stamp) wait_stamp.reset(&seat.wait_stamp);
      *wait_stamp = awaiting_streams_ == 0 ? next_ + 1 : 0;
    };
    if (!board_.header().to_readers.wait(deadline, is_ready, on_pause))
      throw TimedOut(fmt::format("no message came on the channel {}", quote(name_)));
    return message;
  }

  void abort() {
    if (birthplace_.is_here()) board_.seat(seat_).has_aborted = 1;
    close();
  }

  void close() {
    if (!birthplace_.is_here()) return;
    const std::scoped_lock lock(mutex_);
    if (std::exchange(is_closed_, true)) return;
    if (taken_) {
      board_.seat(seat_).has_aborted = 1;
      give_back(taken_->slot);
    }
    board_.seat(seat_).stop_stamp = next_ + 1;
    board_.header().to_publisher.ring();
    board_.header().to_readers.ring();
  }

 private:
  struct ClearWord {
    void operator()(Board::Word* word) const { *word = 0; }
  };

  /// A message that is ours, and has yet to be handed to the caller.
  struct Taken {
    std::uint64_t sequence, slot, note_offset, note_bytes;
    bool has_sole_holder;
  };

  class Lease final : public Owner {
   public:
    Lease(std::shared_ptr<State> state, std::size_t slot, MessageMemory memory)
        : state_(std::move(state)), slot_(slot), memory_(std::move(memory)) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    // NOLINTNEXTLINE(bugprone-exception-escape): only without memory, when no release could be queued.
    ~Lease() override {
      if (!state_->birthplace_.is_here()) return;
      state_->notice_thread();
      if (is_process_failing) state_->board_.seat(state_->seat_).has_aborted = 1;
      if (!state_->after_streams_) {
        state_->give_back(slot_);
        return;
      }
      ++state_->awaiting_streams_;
      state_->after_streams_->run(
          streams_,
          [state = state_, slot = slot_, copies = std::move(memory_.gpu_copies)](const std::exception_ptr&) {
            if (copies) copies->reset();
            state->give_back(slot);
            --state->awaiting_streams_;
          });
    }

    void used_on(Stream stream) override {
      state_->notice_thread();
      if (!state_->after_streams_) return;
      const std::scoped_lock lock(mutex_);
      if (std::ranges::count(streams_, stream) == 0) streams_.push_back(stream);
    }

   private:
    std::shared_ptr<State> state_;
    std::size_t slot_;
    MessageMemory memory_;
    std::mutex mutex_;
    std::vector<Stream> streams_;
  };

  void notice_thread() {
    if (birthplace_.is_here() &&
        board_.seat(seat_).thread.load(std::memory_order_relaxed) != Board::this_thread())
      has_worker_threads_.store(true, std::memory_order_relaxed);
  }

  /// How long the publisher should expect a release while this thread waits.
  [[nodiscard]] std::chrono::milliseconds release_limit() const {
    if (has_worker_threads_) return wait_limits.worker_threads;
    return holder_limit(count_threads(), attachment_->is_publisher_in_this_process());
  }

  std::optional<Taken> claim_next() {
    const bool is_queue = attachment_->welcome().is_queue != 0;
    for (;; ++next_) {
      const Board::Entry& entry = board_.entry(next_);
      std::uint64_t stamp = entry.stamp;
      if (stamp <= next_) return std::nullopt;
      if (stamp != next_ + 1) {
        if (!is_queue || (stamp - 1 - next_) % board_.depth() != 0)
          refuse_malformed("the channel's ring is damaged");
        // Others have taken all that the ring has gone past.
        next_ = stamp - 1 - board_.depth();
        continue;
      }
      const Taken taken{next_, entry.slot, entry.note_offset, entry.note_bytes, entry.has_sole_holder != 0};
      if (taken.slot >= board_.depth()) refuse_malformed("the channel's ring is damaged");
      // If the claim holds, the entry cannot have been written over while we read it.
      if (is_queue && !board_.claim(taken.slot).compare_exchange_strong(stamp, Board::claimed_by(seat_)))
        continue;
      // The publisher looks at this only now and then, so it needs no bell.
      board_.seat(seat_).next_sequence.store(++next_, std::memory_order_release);
      return taken;
    }
  }

  /// If it throws, the message is kept for the next call.
  bool take_next(Stream stream, std::optional<Message>& message) {
    if (!taken_) taken_ = claim_next();
    if (!taken_) return false;
    const Taken taken = *taken_;
    Message& next = message.emplace(Message{.sequence = taken.sequence});
    read_contents(attachment_->note_at(taken.note_offset, taken.note_bytes), next);
    MessageMemory memory =
        isolator_ ? isolator_->isolate(next, taken.has_sole_holder, stream) : MessageMemory();
    next.owner = std::make_shared<Lease>(shared_from_this(), taken.slot, std::move(memory));
    taken_.reset();
    for (NamedTensor& named : next.tensors) named.tensor.owner = next.owner;
    next.owner->used_on(stream);
    return true;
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
  /// Null if writes are shared.
  std::unique_ptr<Isolator> isolator_;
  std::unique_ptr<AfterStreams> after_streams_;
  /// Messages that will be released once the GPU is done with them.
  std::atomic<std::size_t> awaiting_streams_ = 0;
  /// A message has been used or released on another thread than the one that receives.
  std::atomic<bool> has_worker_threads_ = false;

  std::mutex mutex_;
  ShortLock return_mutex_;
  std::uint64_t next_, returns_ = 0;
  std::optional<Taken> taken_;
  bool is_closed_ = false;
};

Reader::Reader(std::string_view name, Timeout timeout, OnWait on_wait)
    : state_(std::make_shared<State>(name, timeout, std::move(on_wait))) {}

Reader::~Reader() {
  if (state_) state_->close();
}

Device Reader::device() const { return state_->device(); }
std::optional<Message> Reader::receive(Stream stream, Timeout timeout) {
  return state_->receive(stream, deadline_after(timeout));
}
void Reader::close() { state_->close(); }
void Reader::abort() { state_->abort(); }

const Tensor& Message::at(std::string_view name) const {
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  if (found == tensors.end()) throw InvalidInput(fmt::format("the message has no tensor {}", quote(name)));
  return found->tensor;
}

}  // namespace fullwarp::link
