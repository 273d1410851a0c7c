#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "gpu/build_info.hpp"
#include "gpu/ordering.hpp"
#include "link/channel/after_streams.hpp"
#include "link/channel/note.hpp"
#include "link/channel/porter.hpp"
#include "link/layout.hpp"
#include "link/pool/block_owner.hpp"

namespace fullwarp::link {
namespace {

/// Finds the borrowed tensor that an address lies in, whichever framework's view it came through.
class Loans {
 public:
  void add(const std::shared_ptr<BlockOwner>& owner) {
    const auto* start = static_cast<const std::byte*>(owner->block().data());
    // Those that lay here before have ended.
    by_start_.erase(by_start_.upper_bound(start),
                    by_start_.upper_bound(start + std::max<std::size_t>(owner->block().size(), 1) - 1));
    by_start_[start] = owner;
  }

  [[nodiscard]] std::shared_ptr<BlockOwner> holding(const std::byte* first, const std::byte* end) const {
    const auto after = by_start_.upper_bound(first);
    std::shared_ptr<BlockOwner> owner =
        after == by_start_.begin() ? nullptr : std::prev(after)->second.lock();
    return owner && end <= std::prev(after)->first + owner->block().size() ? owner : nullptr;
  }

 private:
  std::map<const std::byte*, std::weak_ptr<BlockOwner>> by_start_;
};

/// What readers get after the last message: the end, or `PeerLost`.
enum class Ending : std::uint8_t { clean, aborted };

void require_distinct_names(std::span<const NamedTensor> tensors) {
  if (tensors.size() < 2) return;
  std::set<std::string_view> names;
  for (const NamedTensor& named : tensors) {
    if (!names.insert(named.name).second)
      throw InvalidInput(fmt::format("two tensors of the message are named {}", quote(named.name)));
  }
}

}  // namespace

class Publisher::State {
 public:
  State(PrivateSocket listener, std::string_view name, const ChannelOptions& options)
      : hub_(name, options), max_bytes_(hub_.pool->statistics().max_bytes), on_wait_(options.on_wait) {
    if (options.device.is_cuda()) after_streams_.emplace(options.device.index);
    porter_ = std::make_unique<Porter>(hub_, std::move(listener));
  }

  void wait_for_readers(std::size_t count, Deadline deadline) {
    if (count > kMostReaders)
      throw InvalidInput(fmt::format("a channel has at most {} readers", kMostReaders));
    if (!wait(deadline, [&](Effort) { return hub_.ledger.receiving_readers() >= count; }))
      time_out(fmt::format("{} readers", count));
  }

  Tensor borrow(ElementType type, const Extents& shape, Stream stream, Deadline deadline) {
    const std::size_t bytes = Tensor{.type = type, .shape = shape}.bytes();
    Tensor tensor;
    const auto lend = [&](Effort effort) {
      std::optional<Block> block = hub_.pool->try_allocate(bytes, stream, effort);
      if (!block) return false;
      tensor = tensor_in(std::move(*block), type, hub_.pool->device(), shape, stream);
      loans_.add(std::static_pointer_cast<BlockOwner>(tensor.owner));
      return true;
    };
    if (!wait(deadline, lend)) time_out("room for " + format_bytes(bytes));
    return tensor;
  }

  void publish(std::span<const NamedTensor> given, Bytes bytes, Stream stream, Deadline deadline) {
    require_distinct_names(given);
    if constexpr (gpu::kBuiltWithCuda) {
      if (after_streams_ && gpu::is_capturing(stream))
        throw Unsupported("a message cannot be published on a stream that is being captured");
    }
    Parcel parcel{{given.begin(), given.end()}};
    if (after_streams_) parcel.streams = {stream};
    bring_into_pool(parcel, stream, deadline);

    std::size_t slot = 0;
    const auto reserve = [&](Effort effort) {
      if (hub_.ledger.receiving_readers() == 0 || !hub_.ledger.has_free_slot()) return false;
      std::optional<Block> note = hub_.notes->try_allocate(note_size(parcel.tensors, bytes), nullptr, effort);
      if (!note) return false;
      if (after_streams_) porter_->share_new_chunks();
      write_note(parcel.tensors, bytes, hub_.pool->base(), static_cast<std::byte*>(note->data()));
      slot = hub_.ledger.reserve_slot({std::move(*note), std::move(parcel.owners)});
      if (after_streams_) {
        ++unannounced_;
      } else {
        hub_.ledger.announce(slot, hub_.notes->base());
      }
      // It is slow, so it comes once the message is on its way.
      hub_.ledger.collect();
      return true;
    };
    if (!wait(deadline, reserve)) time_out("a reader with room for the message");
    // The sources of copies must live until the copies are done.
    if (after_streams_)
      after_streams_->run(parcel.streams, [this, slot, sources = std::move(parcel.sources)](
                                              const std::exception_ptr& error) { announce(slot, error); });
  }

  void wait_until_received(Deadline deadline) {
    if (!wait(deadline, [&](Effort) { return hub_.ledger.is_all_received(); }))
      time_out("its messages to be received");
  }

  void flush(Deadline deadline) {
    if (!wait(deadline, [&](Effort) { return hub_.ledger.in_flight() == 0; }))
      time_out("its messages to be released");
  }

  void close(Ending ending) {
    std::unique_lock lock(hub_.mutex);
    if (std::exchange(is_closed_, true)) return;
    // Another thread may be between reserving a slot and handing it to the GPU's queue.
    all_announced_.wait(lock, [&] { return unannounced_ == 0; });
    // After a fault, readers must not take the end for a clean one.
    if (ending == Ending::clean && !gpu_error_) hub_.board.header().is_closed = 1;
    hub_.board.header().to_readers.ring();
    hub_.board.header().to_publisher.ring();
    std::unique_ptr<Porter> porter = std::move(porter_);
    lock.unlock();
    porter.reset();
  }

  ChannelStatus status() {
    birthplace.require_here("a publisher");
    const std::scoped_lock lock(hub_.mutex);
    return hub_.status();
  }

  const Birthplace birthplace;
  const int exceptions_at_birth = std::uncaught_exceptions();

 private:
  /// A message on its way into the pool.
  struct Parcel {
    std::vector<NamedTensor> tensors;
    /// What holds its memory in the pool; and what holds the tensors that were copied there.
    std::vector<std::shared_ptr<Owner>> owners{}, sources{};
    std::vector<Stream> streams{};
  };

  /// Runs `try_it` under the mutex until it gives true.
  template <class Try>
  bool wait(Deadline deadline, Try try_it) {
    birthplace.require_here("a publisher");
    const auto is_done = [&] {
      const std::scoped_lock lock(hub_.mutex);
      if (gpu_error_) std::rethrow_exception(gpu_error_);
      if (is_closed_) throw InvalidInput(fmt::format("the channel {} is closed", quote(hub_.name)));
      // What readers have released is in their caches, and slow to fetch.
      hub_.ledger.notice_stops();
      if (try_it(Effort::slight)) return true;
      hub_.ledger.collect();
      return try_it(Effort::full);
    };
    return hub_.board.header().to_publisher.wait(deadline, is_done, [&] {
      if (on_wait_) on_wait_();
    });
  }

  [[noreturn]] void time_out(const std::string& awaited) {
    const ChannelStatus now = status();
    throw TimedOut(fmt::format(
        "the channel {} waited in vain for {}. It has {} readers, {} messages in flight, and {} of {} in use",
        quote(hub_.name), awaited, now.readers.size(), now.in_flight, format_bytes(now.pool.used_bytes),
        format_bytes(now.pool.max_bytes)));
  }

  /// The borrowed block that the tensor lies in. Null if it must be copied.
  std::shared_ptr<BlockOwner> loan_of(const Tensor& tensor) {
    const Reach reach = reach_of(tensor);
    const auto* data = static_cast<const std::byte*>(tensor.data);
    // PyTorch aborts on a negative stride.
    if (std::ranges::any_of(tensor.strides, [](std::int64_t stride) { return stride < 0; })) return nullptr;
    if (tensor.device != hub_.pool->device() ||
        reinterpret_cast<std::uintptr_t>(data) % tensor.type.bytes() != 0)
      return nullptr;
    const std::scoped_lock lock(hub_.mutex);
    return loans_.holding(data + reach.low, data + reach.high);
  }

  void bring_into_pool(Parcel& parcel, Stream stream, Deadline deadline) {
    birthplace.require_here("a publisher");
    std::vector<Tensor*> strangers;
    std::size_t copied_bytes = 0;
    for (auto& [name, tensor] : parcel.tensors) {
      if (tensor.bytes() == 0) {
        tensor.data = hub_.pool->base();
      } else if (tensor.data == nullptr) {
        throw InvalidInput(fmt::format("the tensor {} has no data", quote(name)));
      } else if (const std::shared_ptr<BlockOwner> loan = loan_of(tensor)) {
        if (after_streams_) loan->add_streams_to(parcel.streams);
        if (!parcel.owners.empty() && parcel.owners.back() == loan) continue;
        parcel.owners.push_back(loan);
      } else {
        strangers.push_back(&tensor);
        // Capped, so that the sum cannot overflow, and is still too much.
        copied_bytes += round_up(std::min(tensor.bytes(), max_bytes_ + 1), Arena::kUnit);
      }
    }
    if (strangers.empty()) return;
    std::size_t lent_bytes = 0;
    for (const std::shared_ptr<Owner>& loan : std::set(parcel.owners.begin(), parcel.owners.end()))
      lent_bytes += static_cast<const BlockOwner&>(*loan).block().size();
    if (lent_bytes > 0 && lent_bytes + copied_bytes > max_bytes_)
      throw OutOfMemory(fmt::format(
          "the message's borrowed tensors and its copies together are more than the pool's limit of {}",
          format_bytes(max_bytes_)));
    // One block for all: waiting for a second while holding the first could be a wait for ourselves.
    const Tensor space =
        borrow(ElementType::named("uint8"),
               {static_cast<std::int64_t>(strangers.size() == 1 ? strangers[0]->bytes() : copied_bytes)},
               stream, deadline);
    parcel.owners.push_back(space.owner);
    auto* next = static_cast<std::byte*>(space.data);
    for (Tensor* tensor : strangers) {
      Tensor copy{next, tensor->type, space.device, tensor->shape};
      if (tensor->owner) tensor->owner->used_on(stream);
      copy_into(copy, *tensor, stream);
      next += round_up(tensor->bytes(), Arena::kUnit);
      parcel.sources.push_back(std::exchange(*tensor, copy).owner);
    }
  }

  void announce(std::size_t slot, const std::exception_ptr& error) {
    const std::scoped_lock lock(hub_.mutex);
    if (error) gpu_error_ = error;
    gpu_error_ ? hub_.ledger.free_slot(slot) : hub_.ledger.announce(slot, hub_.notes->base());
    if (--unannounced_ == 0) all_announced_.notify_all();
  }

  Hub hub_;
  const std::size_t max_bytes_;
  const OnWait on_wait_;
  /// These are under the hub's mutex.
  Loans loans_;
  bool is_closed_ = false;
  std::size_t unannounced_ = 0;
  std::exception_ptr gpu_error_;
  std::condition_variable all_announced_;
  std::unique_ptr<Porter> porter_;
  std::optional<AfterStreams> after_streams_;
};

Publisher::Publisher(std::string_view name, const ChannelOptions& options)
    : state_(std::make_unique<State>(listen_as(name), name, options)) {}
Publisher::Publisher(Publisher&&) noexcept = default;

Publisher::~Publisher() {
  if (state_ && !state_->birthplace.is_here()) leak(state_);
  if (!state_) return;
  const bool is_unwinding = std::uncaught_exceptions() > state_->exceptions_at_birth;
  state_->close(is_unwinding ? Ending::aborted : Ending::clean);
}

void Publisher::wait_for_readers(std::size_t count, Timeout timeout) {
  state_->wait_for_readers(count, deadline_after(timeout));
}

Tensor Publisher::borrow(ElementType type, const Extents& shape, Stream stream, Timeout timeout) {
  return state_->borrow(type, shape, stream, deadline_after(timeout));
}

void Publisher::publish(std::span<const NamedTensor> tensors, Bytes bytes, Stream stream, Timeout timeout) {
  state_->publish(tensors, bytes, stream, deadline_after(timeout));
}

void Publisher::wait_until_received(Timeout timeout) { state_->wait_until_received(deadline_after(timeout)); }
void Publisher::flush(Timeout timeout) { state_->flush(deadline_after(timeout)); }

void Publisher::close() {
  if (state_->birthplace.is_here()) state_->close(Ending::clean);
}

void Publisher::abort() {
  if (state_->birthplace.is_here()) state_->close(Ending::aborted);
}

ChannelStatus Publisher::status() const { return state_->status(); }

}  // namespace fullwarp::link
