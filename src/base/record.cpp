#include "base/record.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/json.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

using Json = nlohmann::ordered_json;

template <class Fits>
const Json& field(const Json& object, const char* key, std::string_view expected, Fits fits) {
  const auto found = object.find(key);
  if (found == object.end()) throw InvalidInput(fmt::format("the field `{}` is missing", key));
  if (!fits(*found)) {
    const std::string shown =
        found->is_string() ? "the text " + quote(found->get<std::string>()) : quote(dump_json(*found));
    throw InvalidInput(fmt::format("the field `{}` must be {}, not {}", key, expected, shown));
  }
  return *found;
}

template <class Fits>
const Json& list_field(const Json& object, const char* key, std::string_view expected, Fits fits) {
  return field(object, key, expected, [&](const Json& json) {
    return json.is_array() && std::all_of(json.begin(), json.end(), fits);
  });
}

/// Tools such as pandas write a whole number back as 512.0.
bool is_whole(const Json& json) {
  if (json.is_number_unsigned()) return json.get<std::uint64_t>() <= INT64_MAX;
  if (json.is_number_integer()) return true;
  return json.is_number() && std::abs(json.get<double>()) < 0x1p53 &&
         std::trunc(json.get<double>()) == json.get<double>();
}

}  // namespace

Record::Record() : json_(std::make_unique<Json>(Json::object())) {}
Record::Record(const Record& other) : json_(std::make_unique<Json>(*other.json_)) {}
Record::Record(Record&& other) noexcept = default;
Record::~Record() = default;

Record& Record::operator=(Record other) noexcept {
  std::swap(json_, other.json_);
  return *this;
}

Record Record::parse(std::string_view line) {
  Record record;
  *record.json_ = parse_json_object<Json>(line);
  return record;
}

std::string Record::kind() const {
  std::string kind;
  read("kind", kind);
  return kind;
}

// JSON lets DEL and the C1 controls through; `printable` spells them as JSON's own escapes.
std::string Record::line() const { return printable(dump_json(*json_)); }

void Record::update(const Record& other) { json_->update(*other.json_); }

void Record::edit_texts(const std::function<void(std::string_view, std::string&)>& edit) {
  std::vector<std::pair<std::string_view, Json*>> open{{"", json_.get()}};
  while (!open.empty()) {
    const auto [key, json] = open.back();
    open.pop_back();
    if (json->is_string()) edit(key, json->get_ref<std::string&>());
    if (!json->is_structured()) continue;
    for (auto item = json->begin(); item != json->end(); ++item) {
      if (item->is_string() || item->is_structured())
        open.emplace_back(json->is_object() ? std::string_view(item.key()) : key, &*item);
    }
  }
}

std::vector<Record::Cell> Record::cells() const {
  std::vector<Cell> cells;
  for (const auto& item : json_->items()) {
    const Json& value = item.value();
    if (value.is_string()) {
      cells.push_back({item.key(), value.get<std::string>(), true});
    } else {
      cells.push_back({item.key(), value.is_null() ? "" : dump_json(value), false});
    }
  }
  return cells;
}

bool Record::has(const char* key) const {
  const auto found = json_->find(key);
  return found != json_->end() && !found->is_null();
}

void Record::read(const char* key, bool& value) const {
  field(*json_, key, "true or false", std::mem_fn(&Json::is_boolean)).get_to(value);
}

void Record::read(const char* key, std::int64_t& value) const {
  field(*json_, key, "a whole number", is_whole).get_to(value);
}

void Record::read(const char* key, double& value) const {
  field(*json_, key, "a number", std::mem_fn(&Json::is_number)).get_to(value);
}

void Record::read(const char* key, std::string& value) const {
  field(*json_, key, "text", std::mem_fn(&Json::is_string)).get_to(value);
}

void Record::read(const char* key, std::variant<double, std::string>& value) const {
  const Json& found = field(*json_, key, "a number or text",
                            [](const Json& json) { return json.is_number() || json.is_string(); });
  if (found.is_number()) {
    value = found.get<double>();
  } else {
    value = found.get<std::string>();
  }
}

void Record::read(const char* key, std::vector<std::string>& value) const {
  if (!has(key)) return;
  // A device may be given by its number.
  const auto fits = [](const Json& item) { return item.is_string() || item.is_number_unsigned(); };
  for (const Json& item : list_field(*json_, key, "a list of text", fits))
    value.push_back(item.is_string() ? item.get<std::string>() : item.dump());
}

void Record::read(const char* key, Record& value) const {
  *value.json_ = field(*json_, key, "an object", std::mem_fn(&Json::is_object));
}

void Record::read(const char* key, std::vector<Record>& value) const {
  if (!has(key)) return;
  for (const Json& item : list_field(*json_, key, "a list of objects", std::mem_fn(&Json::is_object))) {
    *value.emplace_back().json_ = item;
  }
}

void Record::write_null(const char* key) { (*json_)[key] = nullptr; }
void Record::write(const char* key, bool value) { (*json_)[key] = value; }
void Record::write(const char* key, std::int64_t value) { (*json_)[key] = value; }
void Record::write(const char* key, const std::string& value) { (*json_)[key] = value; }
void Record::write(const char* key, const std::vector<std::string>& value) { (*json_)[key] = value; }

void Record::write(const char* key, const Record& value) { (*json_)[key] = *value.json_; }

void Record::write(const char* key, double value) {
  (*json_)[key] = std::isfinite(value) ? Json(value) : Json(nullptr);
}

void Record::write(const char* key, const std::variant<double, std::string>& value) {
  if (const auto* number = std::get_if<double>(&value)) {
    write(key, *number);
  } else {
    write(key, std::get<std::string>(value));
  }
}

void Record::write(const char* key, const std::vector<Record>& value) {
  Json& list = (*json_)[key] = Json::array();
  for (const Record& item : value) list.push_back(*item.json_);
}

}  // namespace fullwarp
