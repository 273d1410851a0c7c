#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/text.hpp"
#include "link/channel/process_failure.hpp"
#include "link/channel/stream_callbacks.hpp"
#include "link/channel/wait_limits.hpp"
#include "link/channel/write_isolation.hpp"
#include "link/prefetch.hpp"
#include "link/spin_lock.hpp"
#include "link/wire/cursor.hpp"

namespace fullwarp::link {

/// The reader and each message that it has received share it, so the connection lasts as long as any of them.
class Reader::State : public std::enable_shared_from_this<State> {
 public:
  State(std::string_view name, Timeout timeout, OnWait on_wait)
      : name_(name),
        on_wait_(std::move(on_wait)),
        connection_(PublisherConnection::open(name, timeout, on_wait_)),
        control_(connection_->control()),
        id_(connection_->reply().reader_id),
        device_(connection_->pool().device),
        next_(connection_->reply().first_sequence) {
    if (device_.is_cuda()) stream_callbacks_ = std::make_unique<StreamCallbacks>(device_.index);
    if (connection_->reply().shared_writes == 0) isolation_ = std::make_unique<WriteIsolation>(*connection_);
    control_.reader(id_).thread = ControlBlock::this_thread();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    if (fork_guard_.is_same_process()) {
      control_.reader(id_).has_left = 1;
      return;
    }
    // A forked child has neither the thread nor the GPU's context.
    leak(stream_callbacks_);
    leak(isolation_);
    leak(connection_);
  }

  [[nodiscard]] Device device() const { return device_; }

  std::optional<Message> receive(Stream stream, Deadline deadline) {
    fork_guard_.require_same_process("a reader");
    ControlBlock::ReaderState& shared = control_.reader(id_);
    // These are allocated before the message comes, since that is idle time.
    Message message;
    message.tensors.reserve(1);
    auto lease = std::make_shared<Lease>(shared_from_this());
    bool is_first_check = true;
    const auto is_ready = [&] {
      const std::scoped_lock lock(mutex_);
      if (is_closed_) return true;
      if (std::exchange(is_first_check, false)) {
        shared.thread.store(ControlBlock::this_thread(), std::memory_order_relaxed);
        if (!has_claimed_) shared.finished_before.store(next_, std::memory_order_release);
      }
      // This is read first, so that every message published before the close is seen below.
      const bool has_ended = control_.signals().is_closed != 0;
      if (take_next(stream, lease, message) || has_ended) return true;
      if (connection_->has_hung_up())
        throw PeerLost(fmt::format("the publisher of {} ended without closing it", quote(name_)));
      return false;
    };
    // However the wait ends, the publisher must stop seeing this reader as waiting.
    std::unique_ptr<ControlBlock::Word, ClearWord> wait_stamp;
    const auto on_pause = [&] {
      if (on_wait_) on_wait_();
      const bool is_endless = deadline == Deadline::max();
      if (is_endless) shared.wait_limit_ms = static_cast<std::uint64_t>(release_limit().count());
      const std::scoped_lock lock(mutex_);
      connection_->read_socket();
      if (!is_endless) return;
      if (!wait_stamp) wait_stamp.reset(&shared.wait_stamp);
      *wait_stamp = awaiting_streams_ == 0 ? next_ + 1 : 0;
    };
    if (!control_.signals().to_readers.wait(deadline, is_ready, on_pause))
      throw TimedOut(fmt::format("no message came on the channel {}", quote(name_)));
    if (!message.owner) return std::nullopt;
    return message;
  }

  void abort() {
    if (fork_guard_.is_same_process()) control_.reader(id_).has_aborted = 1;
    close();
  }

  void close() {
    if (!fork_guard_.is_same_process()) return;
    const std::scoped_lock lock(mutex_);
    if (std::exchange(is_closed_, true)) return;
    if (has_claimed_) {
      control_.reader(id_).has_aborted = 1;
      release_slot(claimed_.announcement.slot);
    }
    control_.reader(id_).stop_stamp = next_ + 1;
    control_.signals().to_publisher.notify();
    control_.signals().to_readers.notify();
  }

 private:
  struct ClearWord {
    void operator()(ControlBlock::Word* word) const { *word = 0; }
  };

  /// A message that this reader has claimed, and that has yet to be handed to the caller.
  struct ClaimedMessage {
    std::uint64_t sequence = 0;
    ControlBlock::Announcement announcement{};
    ControlBlock::InlineManifest manifest{};
  };

  class Lease final : public Owner {
   public:
    explicit Lease(std::shared_ptr<State> state) : state_(std::move(state)) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    // NOLINTNEXTLINE(bugprone-exception-escape): only without memory, when no release could be queued.
    ~Lease() override {
      if (!is_held_ || !state_->fork_guard_.is_same_process()) return;
      state_->notice_thread();
      if (is_process_failing) state_->control_.reader(state_->id_).has_aborted = 1;
      if (!state_->stream_callbacks_) {
        state_->release_slot(slot_);
        return;
      }
      ++state_->awaiting_streams_;
      state_->stream_callbacks_->run(
          streams_,
          [state = state_, slot = slot_, copies = std::move(memory_.gpu_copies)](const std::exception_ptr&) {
            if (copies) copies->reset();
            state->release_slot(slot);
            --state->awaiting_streams_;
          });
    }

    void hold(std::size_t slot, MessageMemory memory) {
      slot_ = slot;
      memory_ = std::move(memory);
      is_held_ = true;
    }

    void used_on(Stream stream) override {
      state_->notice_thread();
      if (!state_->stream_callbacks_) return;
      const std::scoped_lock lock(mutex_);
      if (std::ranges::count(streams_, stream) == 0) streams_.push_back(stream);
    }

   private:
    std::shared_ptr<State> state_;
    bool is_held_ = false;
    std::size_t slot_ = 0;
    MessageMemory memory_;
    std::mutex mutex_;
    std::vector<Stream> streams_;
  };

  void notice_thread() {
    if (fork_guard_.is_same_process() &&
        control_.reader(id_).thread.load(std::memory_order_relaxed) != ControlBlock::this_thread())
      has_worker_threads_.store(true, std::memory_order_relaxed);
  }

  /// How long the publisher should expect a release while this thread waits.
  [[nodiscard]] std::chrono::milliseconds release_limit() const {
    if (has_worker_threads_) return wait_limits.worker_threads;
    return holder_limit(count_threads(), connection_->is_publisher_in_this_process());
  }

  bool claim_next() {
    const bool is_queue = connection_->reply().is_queue != 0;
    for (;; ++next_) {
      const ControlBlock::RingEntry& entry = control_.entry(next_);
      std::uint64_t stamp = entry.stamp;
      // Most manifests reach into the next cache line.
      __builtin_prefetch(&entry.manifest[64]);
      if (stamp <= next_) return false;
      if (stamp != next_ + 1) {
        if (!is_queue || (stamp - 1 - next_) % control_.depth() != 0)
          refuse_malformed("the channel's ring is damaged");
        // Other readers have claimed all the messages whose entries were overwritten.
        next_ = stamp - 1 - control_.depth();
        continue;
      }
      claimed_.sequence = next_;
      const ControlBlock::Announcement& claimed = claimed_.announcement = entry.announcement;
      if (claimed.is_inline != 0)
        std::memcpy(claimed_.manifest.data(), entry.manifest.data(),
                    std::min<std::size_t>(claimed.manifest_bytes, sizeof entry.manifest));
      if (claimed.slot >= control_.depth()) refuse_malformed("the channel's ring is damaged");
      // If the claim holds, the entry cannot have been written over while we read it.
      if (is_queue &&
          !control_.claim(claimed.slot).compare_exchange_strong(stamp, ControlBlock::claimed_by(id_)))
        continue;
      // The publisher polls this, so it is not notified.
      control_.reader(id_).next_sequence.store(++next_, std::memory_order_release);
      return true;
    }
  }

  /// If it throws, the message is kept for the next call.
  bool take_next(Stream stream, std::shared_ptr<Lease>& lease, Message& next) {
    has_claimed_ = has_claimed_ || claim_next();
    if (!has_claimed_) return false;
    const ControlBlock::Announcement& claimed = claimed_.announcement;
    prefetch_for_writing(&control_.release_word(id_, releases_));
    next.sequence = claimed_.sequence;
    read_contents(claimed.is_inline != 0
                      ? ReadCursor(claimed_.manifest).take(claimed.manifest_bytes)
                      : connection_->manifest_at(claimed.manifest_offset, claimed.manifest_bytes),
                  next);
    MessageMemory memory =
        isolation_ ? isolation_->isolate(next, claimed.has_sole_holder != 0, stream) : MessageMemory();
    lease->hold(claimed.slot, std::move(memory));
    next.owner = std::move(lease);
    has_claimed_ = false;
    for (NamedTensor& named : next.tensors) named.tensor.owner = next.owner;
    next.owner->used_on(stream);
    return true;
  }

  void read_contents(Bytes manifest, Message& message) {
    try {
      read_manifest(manifest, connection_->pool(), message);
    } catch (const FrameError&) {
      // The pool may have grown. Its new chunks then wait on the socket.
      connection_->read_socket();
      read_manifest(manifest, connection_->pool(), message);
    }
  }

  void release_slot(std::size_t slot) {
    {
      const std::scoped_lock lock(release_mutex_);
      const std::uint64_t count = releases_;
      control_.release_word(id_, count) = ControlBlock::released(count, slot);
      releases_.store(count + 1, std::memory_order_relaxed);
    }
    control_.signals().to_publisher.notify();
  }

  const std::string name_;
  const OnWait on_wait_;
  const ForkGuard fork_guard_;
  std::unique_ptr<PublisherConnection> connection_;
  const ControlBlock control_;
  const std::size_t id_;
  const Device device_;
  /// Null if writes are shared.
  std::unique_ptr<WriteIsolation> isolation_;
  std::unique_ptr<StreamCallbacks> stream_callbacks_;
  /// Messages that will be released once the GPU is done with them.
  std::atomic<std::size_t> awaiting_streams_ = 0;
  /// A message has been used or released on another thread than the one that receives.
  std::atomic<bool> has_worker_threads_ = false;

  SpinLock mutex_, release_mutex_;
  std::uint64_t next_;
  std::atomic<std::uint64_t> releases_ = 0;
  ClaimedMessage claimed_;
  bool has_claimed_ = false, is_closed_ = false;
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
