#include "base/record_list.hpp"

#include "base/json.hpp"

namespace fullwarp {

RecordList::RecordList(std::initializer_list<Record> records) {
  for (const Record& record : records) push_back(record);
}

RecordList::Entry RecordList::pack(const Record& record) {
  Layout layout{record.kind(), {}};
  auto values = nlohmann::ordered_json::array();
  for (const auto& [key, value] : record.json_->get_ref<const nlohmann::ordered_json::object_t&>()) {
    layout.second.push_back(key);
    values.push_back(value);
  }
  const auto [known, is_new] = layout_indices_.try_emplace(std::move(layout), layouts_.size());
  if (is_new) layouts_.push_back(known->first);
  Entry entry{known->second, {}};
  nlohmann::ordered_json::to_msgpack(values, entry.values);
  entry.values.shrink_to_fit();
  return entry;
}

Record RecordList::operator[](std::size_t index) const {
  const Entry& entry = entries_.at(index);
  const std::vector<std::string>& keys = layouts_[entry.layout].second;
  auto values = nlohmann::ordered_json::from_msgpack(entry.values);
  Record record;
  auto& fields = record.json_->get_ref<nlohmann::ordered_json::object_t&>();
  fields.reserve(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) fields.emplace_back(keys[i], std::move(values[i]));
  return record;
}

std::size_t RecordList::count(std::string_view kind) const {
  std::size_t found = 0;
  for (std::size_t i = 0; i < size(); ++i) found += kind_at(i) == kind ? 1 : 0;
  return found;
}

}  // namespace fullwarp
