#include "base/json.hpp"

#include <fmt/core.h>

#include <cstdint>
#include <set>
#include <type_traits>
#include <vector>

#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

/// The library would keep the last of two equal keys, and recurse as deep as the text goes.
class Checker final : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit Checker(std::size_t most_keys) : most_keys_(most_keys) {}

  bool null() override { return inside(); }
  bool boolean(bool /*value*/) override { return inside(); }
  bool number_integer(number_integer_t /*value*/) override { return inside(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return inside(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return inside(); }
  bool string(string_t& /*value*/) override { return inside(); }
  bool binary(binary_t& /*value*/) override { return inside(); }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return inside() && open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second)
      throw InvalidInput(fmt::format("the key {} appears twice", quote(name)));
    if (keys_.back().size() > most_keys_)
      throw InvalidInput(fmt::format("it has more than {} fields", most_keys_));
    return true;
  }

  bool parse_error(std::size_t position, const std::string& token,
                   const nlohmann::json::exception& /*error*/) override {
    constexpr std::size_t kShown = 24;
    throw InvalidInput(fmt::format("it is not valid JSON at byte {}, near {}", position,
                                   quote(token.substr(token.size() - std::min(token.size(), kShown)))));
  }

 private:
  [[nodiscard]] bool inside() const {
    if (keys_.empty()) throw InvalidInput("it is not a JSON object");
    return true;
  }

  bool open() {
    constexpr std::size_t kDeepest = 64;
    if (keys_.size() == kDeepest) throw InvalidInput(fmt::format("it is nested more than {} deep", kDeepest));
    keys_.emplace_back();
    return true;
  }

  bool close() {
    keys_.pop_back();
    return true;
  }

  std::size_t most_keys_;
  std::vector<std::set<std::string>> keys_;
};

void check_json_object(std::string_view text, std::size_t most_keys) {
  // The library takes a zero byte for the end, and would ignore what follows it.
  if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos) {
    throw InvalidInput(fmt::format("it is not valid JSON: byte {} is zero", zero + 1));
  }
  Checker checker(most_keys);
  nlohmann::json::sax_parse(text, &checker);
}

}  // namespace

template <class Json>
Json parse_json_object(std::string_view text) {
  // An ordered object finds a key by walking its list, so reading a huge one would take quadratic time.
  check_json_object(text, std::is_same_v<Json, nlohmann::ordered_json> ? 1024 : SIZE_MAX);
  return parse_json<Json>(text);
}

template <class Json>
Json parse_json(std::string_view text) {
  return Json::parse(text);
}

template <class Json>
Json try_parse_json(std::string_view text) {
  return Json::parse(text, nullptr, false);
}

template <class Json>
std::string dump_json(const Json& json, typename Json::error_handler_t bad_bytes) {
  return json.dump(-1, ' ', false, bad_bytes);
}

template nlohmann::json parse_json_object(std::string_view);
template nlohmann::ordered_json parse_json_object(std::string_view);
template nlohmann::json parse_json(std::string_view);
template nlohmann::ordered_json parse_json(std::string_view);
template nlohmann::json try_parse_json(std::string_view);
template nlohmann::ordered_json try_parse_json(std::string_view);
template std::string dump_json(const nlohmann::json&, nlohmann::json::error_handler_t);
template std::string dump_json(const nlohmann::ordered_json&, nlohmann::ordered_json::error_handler_t);

}  // namespace fullwarp
