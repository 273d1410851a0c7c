#include "base/calendar.hpp"

#include <array>
#include <ctime>

namespace fullwarp {
namespace {

std::string format_now(const char* pattern, std::tm* (*to_calendar)(const std::time_t*, std::tm*)) {
  const std::time_t now = std::time(nullptr);
  std::tm calendar{};
  to_calendar(&now, &calendar);
  std::array<char, 128> text{};
  return {text.data(), std::strftime(text.data(), text.size(), pattern, &calendar)};
}

}  // namespace

std::string format_utc_now(const char* pattern) { return format_now(pattern, ::gmtime_r); }
std::string format_local_now(const char* pattern) { return format_now(pattern, ::localtime_r); }

}  // namespace fullwarp
