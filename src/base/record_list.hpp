#pragma once

#include <cstddef>
#include <deque>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/record.hpp"

namespace fullwarp {

/// Records in a twentieth of their usual memory, since a run may have millions. Each use unpacks a copy.
class RecordList {
 public:
  RecordList() = default;
  RecordList(std::initializer_list<Record> records);

  void push_back(const Record& record) { entries_.push_back(pack(record)); }
  void replace(std::size_t index, const Record& record) { entries_[index] = pack(record); }

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] Record operator[](std::size_t index) const;
  [[nodiscard]] Record front() const { return (*this)[0]; }

  // These unpack nothing.
  [[nodiscard]] const std::string& kind_at(std::size_t index) const {
    return layouts_[entries_[index].layout].first;
  }
  [[nodiscard]] const std::vector<std::string>& keys_at(std::size_t index) const {
    return layouts_[entries_[index].layout].second;
  }
  [[nodiscard]] std::size_t count(std::string_view kind) const;

 private:
  /// A kind, and the keys in their order. Most records share one with many others.
  using Layout = std::pair<std::string, std::vector<std::string>>;

  struct Entry {
    std::size_t layout;
    /// A list in MessagePack.
    std::string values;
  };

  [[nodiscard]] Entry pack(const Record& record);

  std::vector<Layout> layouts_;
  std::map<Layout, std::size_t> layout_indices_;
  std::deque<Entry> entries_;
};

}  // namespace fullwarp
