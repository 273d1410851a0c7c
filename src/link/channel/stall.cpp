#include "link/channel/stall.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/units.hpp"
#include "link/channel/wait_limits.hpp"

namespace fullwarp::link {
namespace {

using Cause = Stall::Cause;

Stall without_readers(LeaseTable::ReaderExit last) {
  if (last == LeaseTable::ReaderExit::died) return {Cause::readers_died, wait_limits.after_death};
  if (last == LeaseTable::ReaderExit::left) return {Cause::readers_left, wait_limits.after_leaving};
  return {Cause::no_reader_yet, wait_limits.first_peer};
}

std::optional<Stall> cause_of_stall(Awaited awaited, const LeaseTable& leases,
                                    BorrowedBuffers::Borrowers borrowers, std::size_t threads) {
  if (awaited == Awaited::readers) return Stall{Cause::no_reader_yet, wait_limits.first_peer};
  if (leases.receiving_readers() == 0 && (awaited == Awaited::reader_and_slot || leases.has_unclaimed()))
    return without_readers(leases.last_exit());

  const LeaseTable::BlockedReaders blocked = leases.blocked_readers();
  const std::chrono::milliseconds own_limit = holder_limit(threads, blocked.has_local_peer);
  if (awaited == Awaited::receipt) {
    if (!leases.is_any_unread_by(blocked.on_this_thread)) return std::nullopt;
    return Stall{Cause::read_by_this_thread, own_limit};
  }
  if (!leases.is_all_held_by(blocked)) return std::nullopt;
  Stall stall{leases.in_flight() == 0 ? Cause::held_by_publisher : Cause::held_by_readers, blocked.limit};
  if (blocked.on_this_thread != 0 && leases.in_flight() > 0) stall.cause = Cause::read_by_this_thread;
  // Another thread of ours could end these: by dropping a tensor, or by publishing what the reader waits for.
  const bool needs_buffers = awaited == Awaited::pool_room && borrowers != BorrowedBuffers::Borrowers::none;
  if (needs_buffers || stall.cause != Cause::held_by_readers || awaited == Awaited::release)
    stall.limit = std::max(stall.limit, own_limit);
  if (needs_buffers && borrowers == BorrowedBuffers::Borrowers::other_threads)
    stall.limit = std::max(stall.limit, wait_limits.worker_threads);
  return stall;
}

}  // namespace

std::optional<Stall> find_stall(Awaited awaited, const LeaseTable& leases,
                                BorrowedBuffers::Borrowers borrowers, std::size_t threads) {
  std::optional<Stall> stall = cause_of_stall(awaited, leases, borrowers, threads);
  if (stall) {
    stall->published = leases.published();
    stall->in_flight = leases.in_flight();
  }
  return stall;
}

void refuse_stall(const Stall& stall, Awaited awaited, const std::string& failure) {
  const auto with = [&](std::string_view cause) { return fmt::format("{}. {}", failure, cause); };
  const auto not_in_time = [&](std::string_view cause) {
    return with(fmt::format("{} in {}. Give a timeout to wait longer", cause, format_duration(stall.limit)));
  };
  switch (stall.cause) {
    case Cause::no_reader_yet: throw TimedOut(not_in_time("Not enough readers came"));
    case Cause::readers_died: throw PeerLost(not_in_time("Its last reader died, and no other came"));
    case Cause::readers_left: throw PeerLost(not_in_time("Its last reader left, and no other came"));
    case Cause::held_by_publisher:
      throw OutOfMemory(
          with("The publisher's own tensors hold the pool. Drop them first, or raise its max_size"));
    case Cause::read_by_this_thread:
    case Cause::held_by_readers: break;
  }
  const std::string_view cause =
      stall.cause == Cause::held_by_readers
          ? "A reader holds the messages while it waits for the next. Release each message before the next"
          : "The thread that waits is also the reader. Receive and release the messages first";
  if (awaited == Awaited::pool_room) throw OutOfMemory(with(fmt::format("{}, or raise its max_size", cause)));
  if (awaited == Awaited::reader_and_slot)
    throw OutOfMemory(with(fmt::format("{}, or raise its depth; `data` has 256 MiB in all", cause)));
  if (stall.cause == Cause::held_by_readers)
    throw Error(with(fmt::format("{}, or call wait_until_received in place of flush", cause)));
  throw Error(with(cause));
}

}  // namespace fullwarp::link
