#include "link/channel/ledger.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace fullwarp::link {

Ledger::Ledger(Board board, Delivery delivery)
    : board_(board), is_queue_(delivery == Delivery::queue), slots_(board.depth()) {
  free_slots_.reserve(slots_.size());
  for (std::size_t slot = slots_.size(); slot-- > 0;) free_slots_.push_back(slot);
}

std::optional<std::size_t> Ledger::seat_reader(int pid) {
  const auto seat = static_cast<std::size_t>(std::countr_one(seated_));
  if (seat == kMostReaders) return std::nullopt;
  guests_[seat] = {pid};
  std::construct_at(&board_.seat(seat));
  for (std::size_t count = 0; count < slots_.size(); ++count) board_.return_word(seat, count) = 0;
  seated_ |= bit(seat);
  receiving_ |= bit(seat);
  steady_ &= ~bit(seat);
  return seat;
}

void Ledger::stop_serving(std::size_t seat) {
  if ((receiving_ & bit(seat)) == 0) return;
  receiving_ &= ~bit(seat);
  const bool has_left = board_.seat(seat).stop_stamp != 0 && board_.seat(seat).has_aborted == 0;
  last_departure_ = has_left ? Departure::left : Departure::died;
}

std::uint64_t Ledger::first_sequence() const {
  return is_queue_ ? published_ - std::min<std::uint64_t>(published_, slots_.size()) : published_;
}

std::size_t Ledger::receiving_readers() const { return static_cast<std::size_t>(std::popcount(receiving_)); }

bool Ledger::holds(std::size_t seat, std::size_t slot) const {
  if (slot >= slots_.size() || !slots_[slot].is_announced) return false;
  return is_queue_ ? board_.claim(slot) == Board::claimed_by(seat) : (slots_[slot].holders & bit(seat)) != 0;
}

bool Ledger::has_yet_to_receive(std::size_t seat, std::size_t slot) const {
  return !is_queue_ && holds(seat, slot) && slots_[slot].sequence >= board_.seat(seat).next_sequence;
}

bool Ledger::has_finished(std::size_t seat, std::size_t slot) const {
  return slots_[slot].sequence < board_.seat(seat).finished_before;
}

bool Ledger::is_unclaimed(std::size_t slot) const {
  return is_queue_ && slots_[slot].is_announced && board_.claim(slot) == slots_[slot].sequence + 1;
}

std::uint64_t Ledger::holders_of(std::size_t slot) const {
  if (!is_queue_ || !slots_[slot].is_announced) return slots_[slot].holders;
  const std::uint64_t seat = Board::claimed_by(board_.claim(slot));
  return seat < kMostReaders ? bit(seat) : 0;
}

bool Ledger::is_all_received() const {
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    const Slot& message = slots_[slot];
    if (message.goods.note.data() == nullptr) continue;
    if (!message.is_announced || is_unclaimed(slot)) return false;
    for (std::uint64_t seats = message.holders; seats != 0; seats &= seats - 1) {
      if (has_yet_to_receive(static_cast<std::size_t>(std::countr_zero(seats)), slot)) return false;
    }
  }
  return true;
}

bool Ledger::is_all_finished() const {
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (slots_[slot].goods.note.data() == nullptr) continue;
    if (!slots_[slot].is_announced || is_unclaimed(slot)) return false;
    for (std::uint64_t seats = holders_of(slot); seats != 0; seats &= seats - 1) {
      if (!has_finished(static_cast<std::size_t>(std::countr_zero(seats)), slot)) return false;
    }
  }
  return true;
}

bool Ledger::has_unclaimed() const {
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (is_unclaimed(slot)) return true;
  }
  return false;
}

Ledger::Blocked Ledger::blocked_readers() const {
  Blocked blocked;
  for (std::uint64_t seats = seated_; seats != 0; seats &= seats - 1) {
    const auto seat = static_cast<std::size_t>(std::countr_zero(seats));
    const Board::Seat& state = board_.seat(seat);
    const bool is_local = guests_[seat].pid == ::getpid();
    if (is_local && state.thread == Board::this_thread() && state.wait_stamp == 0) {
      blocked.on_this_thread |= bit(seat);
      continue;
    }
    blocked.has_local_peer = blocked.has_local_peer || is_local;
    // One that died while it waited is about to lose its hold.
    if (state.wait_stamp != published_ + 1 || (receiving_ & bit(seat)) == 0) continue;
    blocked.waiting |= bit(seat);
    blocked.limit = std::max(blocked.limit, std::chrono::milliseconds(state.wait_limit_ms));
  }
  return blocked;
}

bool Ledger::is_all_held_by(const Blocked& blocked) const {
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (slots_[slot].goods.note.data() == nullptr) continue;
    const bool is_held = is_unclaimed(slot)
                             ? (receiving_ & ~blocked.on_this_thread) == 0
                             : (holders_of(slot) & (blocked.waiting | blocked.on_this_thread)) != 0;
    if (!is_held) return false;
  }
  return true;
}

bool Ledger::is_any_unread_by(std::uint64_t seats) const {
  if (is_queue_) return (receiving_ & ~seats) == 0 && has_unclaimed();
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    for (std::uint64_t left = seats; left != 0; left &= left - 1) {
      if (has_yet_to_receive(static_cast<std::size_t>(std::countr_zero(left)), slot)) return true;
    }
  }
  return false;
}

void Ledger::release(std::size_t seat, std::size_t slot) {
  slots_[slot].holders &= ~bit(seat);
  if (slots_[slot].holders == 0) free_slot(slot);
}

void Ledger::free_slot(std::size_t slot) {
  if (slots_[slot].is_abandoned) ++abandoned_;
  slots_[slot] = {};
  free_slots_.push_back(slot);
}

void Ledger::collect_from(std::size_t seat) {
  // No honest reader has more to return, and another must not keep us here.
  for (std::size_t left = slots_.size(); left > 0; --left) {
    std::uint64_t& count = guests_[seat].returns;
    const std::uint64_t slot = board_.return_word(seat, count) - Board::returned(count, 0);
    if (slot >= kMostDepth) break;
    ++count;
    if (!holds(seat, slot)) continue;
    if (board_.seat(seat).has_aborted != 0 && !has_finished(seat, slot)) ++receipt_.unfinished;
    release(seat, slot);
  }
}

void Ledger::abandon_from(std::size_t seat, std::uint64_t sequence) {
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (!holds(seat, slot) || slots_[slot].sequence < sequence) continue;
    slots_[slot].is_abandoned = true;
    if (!has_finished(seat, slot)) ++receipt_.unfinished;
    if (has_yet_to_receive(seat, slot) && !std::exchange(slots_[slot].is_missed, true)) ++missed_;
    release(seat, slot);
  }
}

void Ledger::collect() {
  for (std::uint64_t seats = seated_; seats != 0; seats &= seats - 1)
    collect_from(static_cast<std::size_t>(std::countr_zero(seats)));
  notice_stops();
}

void Ledger::notice_stops() {
  for (std::uint64_t seats = receiving_; seats != 0; seats &= seats - 1) {
    const auto seat = static_cast<std::size_t>(std::countr_zero(seats));
    const std::uint64_t stop = board_.seat(seat).stop_stamp;
    if (stop == 0) continue;
    stop_serving(seat);
    abandon_from(seat, stop - 1);
  }
}

void Ledger::unseat(std::size_t seat) {
  collect_from(seat);
  abandon_from(seat, 0);
  stop_serving(seat);
  seated_ &= ~bit(seat);
}

std::size_t Ledger::reserve_slot(Goods goods) {
  const std::size_t slot = free_slots_.back();
  free_slots_.pop_back();
  slots_[slot].goods = std::move(goods);
  return slot;
}

void Ledger::announce(std::size_t slot, const std::byte* notes_base) {
  Slot& message = slots_[slot];
  message.is_announced = true;
  message.sequence = published_++;
  message.holders = is_queue_ ? 0 : receiving_;
  steady_ = message.sequence == 0 ? receiving_ : steady_ & receiving_;
  receipt_.steady_readers = static_cast<std::size_t>(std::popcount(steady_));
  constexpr auto kRelaxed = std::memory_order_relaxed;
  Board::Entry& entry = board_.entry(message.sequence);
  entry.slot.store(slot, kRelaxed);
  entry.note_offset.store(
      static_cast<std::uint64_t>(static_cast<const std::byte*>(message.goods.note.data()) - notes_base),
      kRelaxed);
  entry.note_bytes.store(message.goods.note.size(), kRelaxed);
  const bool has_one_reader = is_queue_ || std::has_single_bit(message.holders);
  entry.has_sole_holder.store(has_one_reader && !message.goods.is_aliased ? 1 : 0, kRelaxed);
  if (is_queue_) board_.claim(slot).store(published_, kRelaxed);
  entry.stamp = published_;
  board_.header().to_readers.ring();
  // The last reader may have gone while the GPU was filling it.
  message.is_abandoned = !is_queue_ && message.holders == 0;
  if (!message.is_abandoned) return;
  ++missed_;
  ++receipt_.unfinished;
  free_slot(slot);
}

void Ledger::describe(ChannelStatus& status) const {
  for (std::size_t seat = 0; seat < kMostReaders; ++seat) {
    if ((seated_ & bit(seat)) == 0) continue;
    ChannelStatus::Reader& reader = status.readers.emplace_back(ChannelStatus::Reader{guests_[seat].pid});
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) reader.held += holds(seat, slot) ? 1U : 0U;
  }
  status.published = published_;
  status.in_flight = in_flight();
  status.abandoned = abandoned_;
  status.missed = missed_;
}

}  // namespace fullwarp::link
