#include "link/channel/lease_table.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace fullwarp::link {

LeaseTable::LeaseTable(ControlBlock control, Delivery delivery)
    : control_(control), is_queue_(delivery == Delivery::queue), slots_(control.depth()) {
  free_slots_.reserve(slots_.size());
  for (std::size_t slot = slots_.size(); slot-- > 0;) free_slots_.push_back(slot);
}

std::optional<std::size_t> LeaseTable::add_reader(int pid) {
  const auto reader = static_cast<std::size_t>(std::countr_one(attached_));
  if (reader == kMostReaders) return std::nullopt;
  readers_[reader] = {pid};
  std::construct_at(&control_.reader(reader));
  for (std::size_t count = 0; count < slots_.size(); ++count) control_.release_word(reader, count) = 0;
  attached_ |= bit(reader);
  receiving_ |= bit(reader);
  steady_ &= ~bit(reader);
  return reader;
}

void LeaseTable::stop_serving(std::size_t reader) {
  if ((receiving_ & bit(reader)) == 0) return;
  receiving_ &= ~bit(reader);
  const bool has_left = control_.reader(reader).stop_stamp != 0 && control_.reader(reader).has_aborted == 0;
  last_exit_ = has_left ? ReaderExit::left : ReaderExit::died;
}

std::uint64_t LeaseTable::first_sequence() const {
  return is_queue_ ? published_ - std::min<std::uint64_t>(published_, slots_.size()) : published_;
}

std::size_t LeaseTable::receiving_readers() const {
  return static_cast<std::size_t>(std::popcount(receiving_));
}

bool LeaseTable::holds(std::size_t reader, std::size_t slot) const {
  if (slot >= slots_.size() || !slots_[slot].is_announced) return false;
  return is_queue_ ? control_.claim(slot) == ControlBlock::claimed_by(reader)
                   : (slots_[slot].holders & bit(reader)) != 0;
}

bool LeaseTable::has_yet_to_receive(std::size_t reader, std::size_t slot) const {
  return !is_queue_ && holds(reader, slot) && slots_[slot].sequence >= control_.reader(reader).next_sequence;
}

bool LeaseTable::has_finished(std::size_t reader, std::size_t slot) const {
  return slots_[slot].sequence < control_.reader(reader).finished_before;
}

bool LeaseTable::is_unclaimed(std::size_t slot) const {
  return is_queue_ && slots_[slot].is_announced && control_.claim(slot) == slots_[slot].sequence + 1;
}

std::uint64_t LeaseTable::holders_of(std::size_t slot) const {
  if (!is_queue_ || !slots_[slot].is_announced) return slots_[slot].holders;
  const std::uint64_t reader = ControlBlock::claimed_by(control_.claim(slot));
  return reader < kMostReaders ? bit(reader) : 0;
}

bool LeaseTable::is_all_received() const {
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    const MessageSlot& message = slots_[slot];
    if (!message.is_reserved) continue;
    if (!message.is_announced || is_unclaimed(slot)) return false;
    for (std::uint64_t readers = message.holders; readers != 0; readers &= readers - 1) {
      if (has_yet_to_receive(static_cast<std::size_t>(std::countr_zero(readers)), slot)) return false;
    }
  }
  return true;
}

bool LeaseTable::is_all_finished() const {
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (!slots_[slot].is_reserved) continue;
    if (!slots_[slot].is_announced || is_unclaimed(slot)) return false;
    for (std::uint64_t readers = holders_of(slot); readers != 0; readers &= readers - 1) {
      if (!has_finished(static_cast<std::size_t>(std::countr_zero(readers)), slot)) return false;
    }
  }
  return true;
}

bool LeaseTable::has_unclaimed() const {
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (is_unclaimed(slot)) return true;
  }
  return false;
}

LeaseTable::BlockedReaders LeaseTable::blocked_readers() const {
  BlockedReaders blocked;
  for (std::uint64_t readers = attached_; readers != 0; readers &= readers - 1) {
    const auto reader = static_cast<std::size_t>(std::countr_zero(readers));
    const ControlBlock::ReaderState& state = control_.reader(reader);
    const bool is_local = readers_[reader].pid == ::getpid();
    if (is_local && state.thread == ControlBlock::this_thread() && state.wait_stamp == 0) {
      blocked.on_this_thread |= bit(reader);
      continue;
    }
    blocked.has_local_peer = blocked.has_local_peer || is_local;
    // A reader that died while it waited is about to lose its leases.
    if (state.wait_stamp != published_ + 1 || (receiving_ & bit(reader)) == 0) continue;
    blocked.waiting |= bit(reader);
    blocked.limit = std::max(blocked.limit, std::chrono::milliseconds(state.wait_limit_ms));
  }
  return blocked;
}

bool LeaseTable::is_all_held_by(const BlockedReaders& blocked) const {
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (!slots_[slot].is_reserved) continue;
    const bool is_held = is_unclaimed(slot)
                             ? (receiving_ & ~blocked.on_this_thread) == 0
                             : (holders_of(slot) & (blocked.waiting | blocked.on_this_thread)) != 0;
    if (!is_held) return false;
  }
  return true;
}

bool LeaseTable::is_any_unread_by(std::uint64_t readers) const {
  if (is_queue_) return (receiving_ & ~readers) == 0 && has_unclaimed();
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    for (std::uint64_t left = readers; left != 0; left &= left - 1) {
      if (has_yet_to_receive(static_cast<std::size_t>(std::countr_zero(left)), slot)) return true;
    }
  }
  return false;
}

void LeaseTable::release(std::size_t reader, std::size_t slot) {
  slots_[slot].holders &= ~bit(reader);
  if (slots_[slot].holders == 0) free_slot(slot);
}

void LeaseTable::free_slot(std::size_t slot) {
  MessageSlot& message = slots_[slot];
  if (message.is_abandoned) ++abandoned_;
  // Field by field, so that the list of owners keeps its room.
  message.resources.manifest.reset();
  message.resources.owners.clear();
  message.resources.is_aliased = message.is_reserved = message.is_announced = message.is_abandoned =
      message.is_missed = false;
  message.holders = 0;
  free_slots_.push_back(slot);
}

void LeaseTable::collect_from(std::size_t reader) {
  // A correct reader has at most this many releases, and a faulty one must not keep the loop going.
  for (std::size_t left = slots_.size(); left > 0; --left) {
    std::uint64_t& count = readers_[reader].releases;
    const std::uint64_t slot = control_.release_word(reader, count) - ControlBlock::released(count, 0);
    if (slot >= kMostDepth) break;
    ++count;
    if (!holds(reader, slot)) continue;
    if (control_.reader(reader).has_aborted != 0 && !has_finished(reader, slot)) ++receipt_.unfinished;
    release(reader, slot);
  }
}

void LeaseTable::abandon_from(std::size_t reader, std::uint64_t sequence) {
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (!holds(reader, slot) || slots_[slot].sequence < sequence) continue;
    slots_[slot].is_abandoned = true;
    if (!has_finished(reader, slot)) ++receipt_.unfinished;
    if (has_yet_to_receive(reader, slot) && !std::exchange(slots_[slot].is_missed, true)) ++missed_;
    release(reader, slot);
  }
}

void LeaseTable::collect() {
  for (std::uint64_t readers = attached_; readers != 0; readers &= readers - 1)
    collect_from(static_cast<std::size_t>(std::countr_zero(readers)));
  notice_stops();
}

void LeaseTable::notice_stops() {
  for (std::uint64_t readers = receiving_; readers != 0; readers &= readers - 1) {
    const auto reader = static_cast<std::size_t>(std::countr_zero(readers));
    const std::uint64_t stop = control_.reader(reader).stop_stamp;
    if (stop == 0) continue;
    stop_serving(reader);
    abandon_from(reader, stop - 1);
  }
}

void LeaseTable::remove_reader(std::size_t reader) {
  collect_from(reader);
  abandon_from(reader, 0);
  stop_serving(reader);
  attached_ &= ~bit(reader);
}

std::size_t LeaseTable::reserve_slot() {
  const std::size_t slot = free_slots_.back();
  free_slots_.pop_back();
  slots_[slot].is_reserved = true;
  return slot;
}

void LeaseTable::announce(std::size_t slot, const std::byte* manifests_base) {
  MessageSlot& message = slots_[slot];
  message.is_announced = true;
  message.sequence = published_++;
  message.holders = is_queue_ ? 0 : receiving_;
  steady_ = message.sequence == 0 ? receiving_ : steady_ & receiving_;
  receipt_.steady_readers = static_cast<std::size_t>(std::popcount(steady_));
  const MessageResources& resources = message.resources;
  const auto* manifest = static_cast<const std::byte*>(resources.manifest.data());
  const bool has_one_reader = is_queue_ || std::has_single_bit(message.holders);
  ControlBlock::RingEntry& entry = control_.entry(message.sequence);
  if (is_queue_) control_.claim(slot).store(published_, std::memory_order_relaxed);
  if (manifest == nullptr)
    std::memcpy(entry.manifest.data(), resources.inline_manifest.data(), resources.manifest_bytes);
  entry.announcement = {static_cast<std::uint32_t>(slot),
                        static_cast<std::uint32_t>(manifest == nullptr ? 0 : manifest - manifests_base),
                        static_cast<std::uint32_t>(resources.manifest_bytes),
                        static_cast<std::uint8_t>(manifest == nullptr),
                        static_cast<std::uint8_t>(has_one_reader && !resources.is_aliased)};
  entry.stamp = published_;
  control_.signals().to_readers.notify();
  // The last reader may have gone while the GPU was writing the message.
  message.is_abandoned = !is_queue_ && message.holders == 0;
  if (!message.is_abandoned) return;
  ++missed_;
  ++receipt_.unfinished;
  free_slot(slot);
}

void LeaseTable::describe(ChannelStatus& status) const {
  for (std::size_t reader = 0; reader < kMostReaders; ++reader) {
    if ((attached_ & bit(reader)) == 0) continue;
    ChannelStatus::Reader& entry = status.readers.emplace_back(ChannelStatus::Reader{readers_[reader].pid});
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) entry.held += holds(reader, slot) ? 1U : 0U;
  }
  status.published = published_;
  status.in_flight = in_flight();
  status.abandoned = abandoned_;
  status.missed = missed_;
}

}  // namespace fullwarp::link
