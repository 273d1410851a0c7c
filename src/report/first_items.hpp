#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

namespace fullwarp::report {

/// The first `limit` items that a stable sort would give, without the memory for the rest.
template <class Item>
class FirstItems {
 public:
  using Precedes = bool (*)(const Item&, const Item&);

  FirstItems(std::size_t limit, Precedes precedes) : limit_(limit), precedes_(precedes) {}

  void add(Item item) {
    ++total_;
    items_.push_back(std::move(item));
    if (items_.size() > 2 * limit_) sort_and_cut();
  }

  [[nodiscard]] const std::vector<Item>& sorted() {
    sort_and_cut();
    return items_;
  }

  [[nodiscard]] std::size_t total() const { return total_; }
  [[nodiscard]] std::size_t left_out() const { return total_ - std::min(total_, limit_); }

 private:
  void sort_and_cut() {
    std::stable_sort(items_.begin(), items_.end(), precedes_);
    items_.resize(std::min(items_.size(), limit_));
  }

  std::size_t limit_;
  Precedes precedes_;
  std::size_t total_ = 0;
  std::vector<Item> items_;
};

}  // namespace fullwarp::report
