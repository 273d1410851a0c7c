#include "load/run/record_queue.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/record.hpp"

namespace fullwarp::load {
namespace {

template <class Number>
void append_value(Number value, std::string& line) {
  std::array<char, 32> digits{};
  line.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
}

void append_value(const std::string& text, std::string& line) {
  line.append(1, '"').append(text).append(1, '"');
}

bool needs_escapes(const records::Text& text) {
  return text && std::ranges::any_of(*text, [](unsigned char letter) {
           return letter < ' ' || letter > '~' || letter == '"' || letter == '\\';
         });
}

}  // namespace

void RecordQueue::put(records::Request request) {
  // These take about 20 MB.
  constexpr std::size_t kMostHeld = 1 << 17;
  std::unique_lock lock(mutex_);
  while (batch_.requests.size() >= kMostHeld && !is_abandoned_) {
    made_sender_wait_ = true;
    has_room_.wait(lock);
  }
  batch_.requests.push_back(std::move(request));
}

void RecordQueue::put(records::Second second) {
  const std::scoped_lock lock(mutex_);
  batch_.seconds.push_back(std::move(second));
}

void RecordQueue::take(Contents& batch) {
  batch.requests.clear();
  batch.seconds.clear();
  const std::scoped_lock lock(mutex_);
  std::swap(batch, batch_);
  has_room_.notify_one();
}

void RecordQueue::abandon() {
  const std::scoped_lock lock(mutex_);
  is_abandoned_ = true;
  has_room_.notify_one();
}

void append_line(const records::Request& request, std::string& lines) {
  if (needs_escapes(request.key.load) || needs_escapes(request.error)) {
    lines.append(Record::of(request).line()).append(1, '\n');
    return;
  }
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
