#include "link/pool/arena.hpp"

#include <bit>

namespace fullwarp::link {

Arena::Arena() : spans_(1), lists_(1) {}

Arena::List Arena::add_list() {
  lists_.emplace_back();
  return static_cast<List>(lists_.size() - 1);
}

Arena::Bin Arena::bin_of(std::size_t bytes) {
  const std::size_t units = bytes / kUnit;
  const auto row = static_cast<unsigned>(std::bit_width(units >> kColumnBits));
  return {row, static_cast<unsigned>(units >> (row == 0 ? 0 : row - 1)) % kColumns};
}

Arena::Node Arena::new_span(Span span) {
  if (unused_ == kNone) {
    spans_.push_back(span);
    return static_cast<Node>(spans_.size() - 1);
  }
  const Node node = unused_;
  unused_ = spans_[node].next;
  spans_[node] = span;
  return node;
}

void Arena::link(Node node, List list) {
  Span& span = spans_[node];
  Bins& bins = lists_[list];
  const auto [row, column] = bin_of(span.size);
  span.list = list;
  span.previous = kNone;
  span.next = bins.first[row][column];
  spans_[span.next].previous = node;
  bins.first[row][column] = node;
  bins.columns[row] |= 1U << column;
  bins.rows |= std::uint64_t{1} << row;
}

void Arena::unlink(Node node) {
  Span& span = spans_[node];
  Bins& bins = lists_[span.list];
  span.list = kTaken;
  spans_[span.next].previous = span.previous;
  if (span.previous != kNone) {
    spans_[span.previous].next = span.next;
    return;
  }
  const auto [row, column] = bin_of(span.size);
  bins.first[row][column] = span.next;
  if (span.next == kNone) bins.columns[row] &= ~(1U << column);
  if (bins.columns[row] == 0) bins.rows &= ~(std::uint64_t{1} << row);
}

void Arena::merge(Node first, Node second) {
  spans_[first].size += spans_[second].size;
  spans_[first].after = spans_[second].after;
  spans_[spans_[first].after].before = first;
  if (last_ == second) last_ = first;
  spans_[second].next = unused_;
  unused_ = second;
}

Arena::Node Arena::split_off(Node node, std::size_t bytes) {
  const Span whole = spans_[node];
  // First, since it may throw.
  const Node rest =
      whole.size == bytes ? kNone : new_span({whole.offset + bytes, whole.size - bytes, node, whole.after});
  unlink(node);
  if (rest == kNone) return node;
  spans_[node].size = bytes;
  spans_[node].after = rest;
  spans_[whole.after].before = rest;
  if (last_ == node) last_ = rest;
  link(rest, whole.list);
  return node;
}

Arena::Node Arena::take(List list, std::size_t bytes) {
  const Bins& bins = lists_[list];
  auto [row, column] = bin_of(bytes);
  if (const Node same = bins.first[row][column]; same != kNone && spans_[same].size >= bytes)
    return split_off(same, bytes);
  std::uint32_t larger = bins.columns[row] & (~1U << column);
  if (larger == 0) {
    const std::uint64_t rows = bins.rows & (~std::uint64_t{1} << row);
    if (rows == 0) return kNone;
    row = static_cast<unsigned>(std::countr_zero(rows));
    larger = bins.columns[row];
  }
  return split_off(bins.first[row][static_cast<unsigned>(std::countr_zero(larger))], bytes);
}

Arena::Node Arena::take_any_fit(List list, std::size_t bytes) {
  if (const Node node = take(list, bytes); node != kNone) return node;
  const auto [row, column] = bin_of(bytes);
  for (Node node = lists_[list].first[row][column]; node != kNone; node = spans_[node].next) {
    if (spans_[node].size >= bytes) return split_off(node, bytes);
  }
  return kNone;
}

void Arena::give(Node node, List list) {
  if (const Node after = spans_[node].after; spans_[after].list == list && spans_[after].joins_before) {
    unlink(after);
    merge(node, after);
  }
  if (const Node before = spans_[node].before; spans_[before].list == list && spans_[node].joins_before) {
    unlink(before);
    merge(before, node);
    node = before;
  }
  link(node, list);
}

void Arena::move_to_common(List list) {
  for (const Bins& bins = lists_[list]; bins.rows != 0;) {
    const auto row = static_cast<unsigned>(std::countr_zero(bins.rows));
    const Node node = bins.first[row][static_cast<unsigned>(std::countr_zero(bins.columns[row]))];
    unlink(node);
    give(node, kCommon);
  }
}

void Arena::extend(std::size_t bytes, bool joins) {
  const Node node = new_span({.offset = size_, .size = bytes, .before = last_, .joins_before = joins});
  if (last_ != kNone) spans_[last_].after = node;
  last_ = node;
  size_ += bytes;
  give(node, kCommon);
}

std::size_t Arena::free_at_end() const { return spans_[last_].list == kCommon ? spans_[last_].size : 0; }

void Arena::shrink(std::size_t bytes) {
  const Node node = last_;
  unlink(node);
  size_ -= bytes;
  spans_[node].size -= bytes;
  if (spans_[node].size > 0) {
    link(node, kCommon);
    return;
  }
  last_ = spans_[node].before;
  spans_[last_].after = kNone;
  spans_[node].next = unused_;
  unused_ = node;
}

}  // namespace fullwarp::link
