#include "load/run/outlet.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/json.hpp"
#include "base/text.hpp"

namespace fullwarp::load {
namespace {

template <class Number>
void append_value(Number value, std::string& line) {
  std::array<char, 32> digits{};
  line.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
}

void append_value(const std::string& text, std::string& line) {
  if (std::ranges::all_of(text, [](unsigned char letter) {
        return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
      })) {
    line.append(1, '"').append(text).append(1, '"');
  } else {
    line += printable(dump_json(nlohmann::json(text)));
  }
}

}  // namespace

void Outlet::put(records::Request request) {
  // Some 20 MB.
  constexpr std::size_t kMostHeld = 1 << 17;
  std::unique_lock lock(mutex_);
  while (batch_.requests.size() >= kMostHeld && !is_abandoned_) {
    made_sender_wait_ = true;
    has_room_.wait(lock);
  }
  batch_.requests.push_back(std::move(request));
}

void Outlet::put(records::Second second) {
  const std::scoped_lock lock(mutex_);
  batch_.seconds.push_back(std::move(second));
}

void Outlet::take(Batch& batch) {
  batch.requests.clear();
  batch.seconds.clear();
  const std::scoped_lock lock(mutex_);
  std::swap(batch, batch_);
  has_room_.notify_one();
}

void Outlet::abandon() {
  const std::scoped_lock lock(mutex_);
  is_abandoned_ = true;
  has_room_.notify_one();
}

void append_line(const records::Request& request, std::string& lines) {
  lines.append(R"({"kind":")").append(records::Request::kKind).append(1, '"');
  records::Request::fields(request, [&](std::string_view key, const auto& value) {
    lines.append(",\"").append(key).append("\":");
    if (value) {
      append_value(*value, lines);
    } else {
      lines += "null";
    }
  });
  lines += "}\n";
}

}  // namespace fullwarp::load
