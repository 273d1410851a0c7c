#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/ordering.hpp"
#include "link/channel/after_streams.hpp"
#include "link/channel/note.hpp"
#include "link/channel/porter.hpp"
#include "link/channel/stall.hpp"
#include "link/channel/wait_limits.hpp"
#include "link/layout.hpp"

namespace fullwarp::link {
namespace {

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

bool have_all_ended(std::span<const std::weak_ptr<Owner>> holds) {
  return std::ranges::all_of(holds, &std::weak_ptr<Owner>::expired);
}

/// Work that comes later on `later` waits for the work that is now on `earlier`.
void order_streams([[maybe_unused]] Device device, Stream earlier, Stream later) {
  if (earlier == later) return;
  if constexpr (gpu::kBuiltWithCuda) {
    if (gpu::is_capturing(earlier) || gpu::is_capturing(later))
      throw Unsupported("a tensor cannot be published while a stream that uses it is being captured");
    gpu::Mark mark(device.index);
    mark.place_after(earlier);
    mark.hold_back(later);
  }
}

}  // namespace

class Publisher::State {
 public:
  State(PrivateSocket listener, std::string_view name, const ChannelOptions& options)
      : hub_(name, options), has_default_limit_(!options.max_bytes), on_wait_(options.on_wait) {
    if (options.device.is_cuda()) {
      after_streams_.emplace(options.device.index);
      if (!hub_.shared_writes) gpu_staging_ = PoolState::make_private(options.device);
    } else if (!hub_.shared_writes) {
      pool_file_ = std::make_shared<Descriptor>(hub_.pool->share_whole());
    }
    porter_ = std::make_unique<Porter>(hub_, std::move(listener));
  }

  void wait_for_readers(std::size_t count, Timeout timeout) {
    if (count > kMostReaders)
      throw InvalidInput(fmt::format("a channel has at most {} readers", kMostReaders));
    wait({Awaited::readers, Limit(timeout), count},
         [&](Effort) { return hub_.ledger.receiving_readers() >= count; });
  }

  Tensor borrow(ElementType type, const Extents& shape, Stream stream, Timeout timeout) {
    const std::size_t bytes = Tensor{.type = type, .shape = shape}.bytes();
    const Device device = hub_.pool->device();
    const std::shared_ptr<Loan> loan = lend(bytes, stream, Limit(timeout));
    if (gpu_staging_) {
      loan->stage_on_gpu(std::make_shared<BlockOwner>(gpu_staging_->allocate(bytes, stream), device, stream));
    } else if (pool_file_) {
      bytes < kLeastMappedBytes ? loan->stage_on_host() : loan->map_block(pool_file_, hub_.pool->base());
    }
    const std::scoped_lock lock(hub_.mutex);
    loans_.add(loan);
    return {loan->data(), type, device, shape, packed_strides(shape), loan};
  }

  void publish(std::span<const NamedTensor> given, Bytes bytes, Stream stream, Timeout timeout) {
    birthplace.require_here("a publisher");
    require_distinct_names(given);
    if constexpr (gpu::kBuiltWithCuda) {
      if (after_streams_ && gpu::is_capturing(stream))
        throw Unsupported("a message cannot be published on a stream that is being captured");
    }
    const Limit limit(timeout);
    Parcel parcel;
    do {
      parcel = {{given.begin(), given.end()}};
    } while (!bring_into_pool(parcel, stream, limit));

    std::size_t slot = 0;
    const auto reserve = [&](Effort effort) {
      if (hub_.ledger.receiving_readers() == 0 || !hub_.ledger.has_free_slot()) return false;
      std::optional<Block> note = hub_.notes->try_allocate(note_size(parcel.tensors, bytes), nullptr, effort);
      if (!note) return false;
      if (after_streams_) porter_->share_new_chunks();
      write_note(parcel.tensors, bytes, hub_.pool->base(), static_cast<std::byte*>(note->data()));
      slot = hub_.ledger.reserve_slot(
          {std::move(*note), std::move(parcel.placement.owners), parcel.placement.is_aliased});
      if (after_streams_) {
        ++unannounced_;
      } else {
        hub_.ledger.announce(slot, hub_.notes->base());
      }
      // It is slow, so it comes once the message is on its way.
      hub_.ledger.collect();
      return true;
    };
    wait({Awaited::reader_and_slot, limit}, reserve);
    // The sources of copies must live until the copies are done.
    if (after_streams_)
      after_streams_->run(parcel.streams, [this, slot, sources = std::move(parcel.sources)](
                                              const std::exception_ptr& error) { announce(slot, error); });
  }

  void wait_until_received(Timeout timeout) {
    wait({Awaited::receipt, Limit(timeout)}, [&](Effort) { return hub_.ledger.is_all_received(); });
  }

  Receipt wait_until_finished(Timeout timeout) {
    Receipt receipt;
    wait({Awaited::receipt, Limit(timeout)}, [&](Effort) {
      receipt = hub_.ledger.receipt();
      return hub_.ledger.is_all_finished();
    });
    return receipt;
  }

  void flush(Timeout timeout) {
    wait({Awaited::release, Limit(timeout)}, [&](Effort) { return hub_.ledger.in_flight() == 0; });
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
    Placement placement{};
    /// The room for the copies. As a loan, it shows other threads that this one is about to publish.
    std::shared_ptr<Loan> space{};
    /// What holds the tensors that were copied there.
    std::vector<std::shared_ptr<Owner>> sources{};
    std::vector<Stream> streams{};
  };

  struct Limit {
    explicit Limit(Timeout timeout) : deadline(deadline_after(timeout)), is_given(timeout.has_value()) {}

    Deadline deadline;
    /// The caller has said how long to wait, so a stall does not end it sooner.
    bool is_given;
  };

  struct Wait {
    Awaited awaited;
    Limit limit;
    /// Of readers, or of bytes.
    std::size_t count = 0;
  };

  /// Runs `try_it` under the mutex until it gives true. Throws at the deadline, and after a stall.
  template <class Try>
  void wait(const Wait& wait, Try try_it) {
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
    StallTimer timer;
    const auto on_pause = [&] {
      if (on_wait_) on_wait_();
      if (wait.limit.is_given) return;
      const std::optional<Stall> stall = look_for_stall(wait.awaited);
      if (timer.has_run_out(stall) && stall) refuse_stall(*stall, wait.awaited, failure_of(wait));
    };
    if (!hub_.board.header().to_publisher.wait(wait.limit.deadline, is_done, on_pause))
      throw TimedOut(failure_of(wait));
  }

  std::optional<Stall> look_for_stall(Awaited awaited) {
    const std::size_t threads = count_threads();
    const std::scoped_lock lock(hub_.mutex);
    hub_.ledger.collect();
    return find_stall(awaited, hub_.ledger, loans_.borrowers(), threads);
  }

  std::string failure_of(const Wait& wait) {
    const std::array<std::string, 5> awaited{
        fmt::format("{} readers", wait.count), "room for " + format_bytes(wait.count),
        "a reader with room for the message", "its messages to be received", "its messages to be released"};
    const ChannelStatus now = status();
    return fmt::format(
        "the channel {} waited in vain for {}. It has {} readers, {} messages in flight, and {} of {} in use",
        quote(hub_.name), awaited.at(static_cast<std::size_t>(wait.awaited)), now.readers.size(),
        now.in_flight, format_bytes(now.pool.used_bytes), format_bytes(now.pool.max_bytes));
  }

  /// A `for` loop holds one message while it waits for the next, and so does a publisher's loop. With the
  /// new one that makes three, and a fourth allows for gaps. In a queue, each reader holds a different one.
  void make_room_for_messages_of(std::size_t bytes) {
    if (!has_default_limit_ || bytes <= kDefaultPoolLimit / (3 + kMostReaders)) return;
    const std::scoped_lock lock(hub_.mutex);
    const std::size_t held = hub_.delivery == Delivery::queue ? hub_.ledger.receiving_readers() : 1;
    hub_.pool->raise_limit(std::min(hub_.pool_capacity, (3 + std::max<std::size_t>(held, 1)) * bytes));
  }

  /// Null if `obstacles`, the holds that made new room necessary, all end first.
  std::shared_ptr<Loan> lend(std::size_t bytes, Stream stream, const Limit& limit,
                             std::span<const std::weak_ptr<Owner>> obstacles = {}) {
    birthplace.require_here("a publisher");
    if (const std::size_t most = has_default_limit_ ? kDefaultPoolLimit : hub_.pool_capacity; bytes > most)
      throw OutOfMemory(
          fmt::format("{} is more than the pool's limit of {}. Give the channel a larger max_size",
                      format_bytes(bytes), format_bytes(most)));
    make_room_for_messages_of(bytes);
    std::shared_ptr<BlockOwner> owner;
    wait({Awaited::pool_room, limit, bytes}, [&](Effort effort) {
      std::optional<Block> block = hub_.pool->try_allocate(bytes, stream, effort);
      if (block) owner = std::make_shared<BlockOwner>(std::move(*block), hub_.pool->device(), stream);
      return block.has_value() || (!obstacles.empty() && have_all_ended(obstacles));
    });
    return owner ? std::make_shared<Loan>(std::move(owner)) : nullptr;
  }

  /// The loan that the tensor lies in. Null if it must be copied.
  std::shared_ptr<Loan> loan_of(const Tensor& tensor) {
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

  /// Places the tensors that were borrowed, lists the rest as to be copied, and gives the loans' size.
  std::size_t place_borrowed(Parcel& parcel, Stream stream) {
    std::vector<Tensor*> borrowed;
    std::vector<std::shared_ptr<Loan>> loans;
    for (auto& [name, tensor] : parcel.tensors) {
      if (tensor.bytes() == 0) {
        tensor.data = hub_.pool->base();
      } else if (tensor.data == nullptr) {
        throw InvalidInput(fmt::format("the tensor {} has no data", quote(name)));
      } else if (std::shared_ptr<Loan> loan = loan_of(tensor)) {
        if (after_streams_) loan->add_streams_to(parcel.streams);
        borrowed.push_back(&tensor);
        loans.push_back(std::move(loan));
      } else {
        parcel.placement.to_copy.push_back(&tensor);
      }
    }
    if (gpu_staging_) {
      for (Stream other : parcel.streams) order_streams(hub_.pool->device(), other, stream);
    }
    if (std::ranges::any_of(loans, &Loan::has_been_placed)) {
      const std::scoped_lock lock(hub_.mutex);
      hub_.ledger.collect();
    }
    // No two loans overlap, so both lists then have the same order.
    std::ranges::sort(borrowed, {}, &Tensor::data);
    std::ranges::sort(loans, {}, &Loan::data);
    std::size_t lent_bytes = 0;
    for (std::size_t first = 0, end = 0; first < loans.size(); first = end) {
      while (end < loans.size() && loans[end] == loans[first]) ++end;
      loans[first]->place(std::span(borrowed).subspan(first, end - first), stream, parcel.placement);
      lent_bytes += loans[first]->size();
    }
    return lent_bytes;
  }

  /// False if it had to wait for a borrowed tensor's own room, and must start again.
  bool bring_into_pool(Parcel& parcel, Stream stream, const Limit& limit) {
    if (after_streams_) parcel.streams = {stream};
    const std::size_t lent_bytes = place_borrowed(parcel, stream);
    Placement& placement = parcel.placement;
    std::size_t copied_bytes = 0;
    // Capped, so that the sum cannot overflow, and is still too much.
    for (const Tensor* tensor : placement.to_copy)
      copied_bytes += round_up(std::min(tensor->bytes(), hub_.pool_capacity + 1), Arena::kUnit);
    make_room_for_messages_of(lent_bytes + std::min(copied_bytes, kDefaultPoolLimit));
    if (lent_bytes > 0 && copied_bytes > 0 && lent_bytes + copied_bytes > hub_.pool->statistics().max_bytes) {
      if (placement.obstacles.empty())
        throw OutOfMemory(fmt::format(
            "the message's borrowed tensors and its copies together are more than the pool's limit of {}. "
            "Give the channel a larger max_size",
            format_bytes(hub_.pool->statistics().max_bytes)));
      placement.owners.clear();
      wait({Awaited::pool_room, limit, copied_bytes},
           [&](Effort) { return have_all_ended(placement.obstacles); });
      return false;
    }
    if (copied_bytes > 0) {
      // One block for all: waiting for a second while holding the first could be a wait for ourselves.
      const std::size_t bytes = placement.to_copy.size() == 1 ? placement.to_copy[0]->bytes() : copied_bytes;
      parcel.space = lend(bytes, stream, limit, placement.obstacles);
      if (!parcel.space) return false;
      copy_the_rest(parcel, stream);
    }
    // What the caller writes next must come after the copies, on any stream that the tensors have been used
    // on.
    if (gpu_staging_) {
      for (Stream other : parcel.streams) order_streams(hub_.pool->device(), stream, other);
    }
    return true;
  }

  void copy_the_rest(Parcel& parcel, Stream stream) {
    {
      const std::scoped_lock lock(hub_.mutex);
      loans_.add(parcel.space);
    }
    std::byte* next = parcel.space->data();
    for (Tensor* tensor : parcel.placement.to_copy) {
      Tensor copy{next, tensor->type, hub_.pool->device(), tensor->shape};
      if (tensor->owner) tensor->owner->used_on(stream);
      copy_into(copy, *tensor, stream);
      next += round_up(tensor->bytes(), Arena::kUnit);
      parcel.sources.push_back(std::exchange(*tensor, copy).owner);
    }
    parcel.space->place({}, stream, parcel.placement);
  }

  void announce(std::size_t slot, const std::exception_ptr& error) {
    const std::scoped_lock lock(hub_.mutex);
    if (error) gpu_error_ = error;
    gpu_error_ ? hub_.ledger.free_slot(slot) : hub_.ledger.announce(slot, hub_.notes->base());
    if (--unannounced_ == 0) all_announced_.notify_all();
  }

  Hub hub_;
  const bool has_default_limit_;
  const OnWait on_wait_;
  /// Unless writes are shared, one of these gives borrowed tensors their memory.
  std::shared_ptr<const Descriptor> pool_file_;
  std::shared_ptr<PoolState> gpu_staging_;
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
  state_->wait_for_readers(count, timeout);
}

Tensor Publisher::borrow(ElementType type, const Extents& shape, Stream stream, Timeout timeout) {
  return state_->borrow(type, shape, stream, timeout);
}

void Publisher::publish(std::span<const NamedTensor> tensors, Bytes bytes, Stream stream, Timeout timeout) {
  state_->publish(tensors, bytes, stream, timeout);
}

void Publisher::wait_until_received(Timeout timeout) { state_->wait_until_received(timeout); }
Receipt Publisher::wait_until_finished(Timeout timeout) { return state_->wait_until_finished(timeout); }
void Publisher::flush(Timeout timeout) { state_->flush(timeout); }

void Publisher::close() {
  if (state_->birthplace.is_here()) state_->close(Ending::clean);
}

void Publisher::abort() {
  if (state_->birthplace.is_here()) state_->close(Ending::aborted);
}

ChannelStatus Publisher::status() const { return state_->status(); }

}  // namespace fullwarp::link
