#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace fullwarp::link {

/// Hands out spans of a range of offsets in constant time, by two-level segregated fit (TLSF). It never
/// touches the memory, which may be a GPU's.
///
/// Free spans lie in lists, and merge only within their list. The pool has one for each stream.
class Arena {
 public:
  using Node = std::uint32_t;
  using List = std::uint32_t;

  static constexpr std::size_t kUnit = 256;
  static constexpr Node kNone = 0;
  static constexpr List kCommon = 0;

  Arena();

  [[nodiscard]] List add_list();

  /// Adds free space at the end. Unless `joins` is set, no span will cross into it.
  void extend(std::size_t bytes, bool joins);
  /// Takes free space of the common list off the end.
  void shrink(std::size_t bytes);
  [[nodiscard]] std::size_t size() const { return size_; }
  /// The common list's last span, if nothing follows it.
  [[nodiscard]] std::size_t free_at_end() const;

  /// `bytes` is a multiple of `kUnit`. It looks only where every span is sure to fit, and at one other.
  [[nodiscard]] Node take(List list, std::size_t bytes);
  /// Finds a span if there is any, in time that grows with the spans of nearly that size.
  [[nodiscard]] Node take_any_fit(List list, std::size_t bytes);
  void give(Node node, List list);
  void move_to_common(List list);

  [[nodiscard]] bool is_empty(List list) const { return lists_[list].rows == 0; }
  [[nodiscard]] std::size_t offset_of(Node node) const { return spans_[node].offset; }
  [[nodiscard]] std::size_t size_of(Node node) const { return spans_[node].size; }

 private:
  static constexpr unsigned kColumnBits = 5, kColumns = 1 << kColumnBits, kRows = 48;
  static constexpr List kTaken = UINT32_MAX;

  struct Span {
    std::size_t offset = 0, size = 0;
    /// Its neighbours in memory, and in its bin.
    Node before = kNone, after = kNone, previous = kNone, next = kNone;
    List list = kTaken;
    bool joins_before = true;
  };

  /// A row for each doubling of size, split into columns. A bit is set where there is a span.
  struct Bins {
    std::uint64_t rows = 0;
    std::array<std::uint32_t, kRows> columns{};
    std::array<std::array<Node, kColumns>, kRows> first{};
  };

  struct Bin {
    unsigned row, column;
  };

  [[nodiscard]] static Bin bin_of(std::size_t bytes);
  [[nodiscard]] Node new_span(Span span);
  void link(Node node, List list);
  void unlink(Node node);
  /// Neither may be in a bin.
  void merge(Node first, Node second);
  [[nodiscard]] Node split_off(Node node, std::size_t bytes);

  /// The first is a sentinel for `kNone`, and may be written to.
  std::vector<Span> spans_;
  std::vector<Bins> lists_;
  Node unused_ = kNone, last_ = kNone;
  std::size_t size_ = 0;
};

}  // namespace fullwarp::link
