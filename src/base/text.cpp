#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <cctype>
#include <clocale>
#include <cwchar>

namespace fullwarp {
namespace {

using Utf8 = boost::locale::utf::utf_traits<char>;

bool is_control(char32_t point) {
  const bool reorders_text = (point >= 0x202a && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
  return point < 0x20 || (point >= 0x7f && point < 0xa0) || reorders_text;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string join(std::span<const std::string_view> parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string join(std::span<const std::int64_t> parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string unique_name(const std::string& name, std::set<std::string>& taken) {
  std::string unique = name;
  for (int copy = 2; !taken.insert(unique).second; ++copy) unique = fmt::format("{} ({})", name, copy);
  return unique;
}

void keep_tail(std::string& tail, std::string_view more, std::size_t most) {
  tail += more.substr(more.size() - std::min(more.size(), most));
  if (tail.size() > most) tail.erase(0, tail.size() - most);
}

std::string last_lines(std::string_view text, std::size_t count) {
  std::vector<std::string> lines;
  for (const std::string_view line : split(text, '\n')) {
    for (const std::string_view part : split(line, '\r')) {
      if (!trim(part).empty()) lines.emplace_back(part);
    }
  }
  return join(std::span(lines).last(std::min(count, lines.size())), "\n");
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char *at = text.data(), *end = at + text.size(); at != end;) {
    const char* start = at;
    const char32_t point = Utf8::decode(at, end);
    if (point == boost::locale::utf::illegal || point == boost::locale::utf::incomplete) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(*start));
      at = start + 1;
    } else if (point == '\n') {
      result += "\\n";
    } else if (is_control(point)) {
      result += fmt::format("\\u{:04x}", static_cast<unsigned>(point));
    } else {
      result.append(start, at);
    }
  }
  return result;
}

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 120;
  if (text.size() <= kLongest) return fmt::format("\"{}\"", printable(text));
  std::size_t cut = kLongest;
  while (cut > 0 && is_continuation_byte(text[cut])) --cut;
  return fmt::format("\"{}…\"", printable(text.substr(0, cut)));
}

std::string shell_line(std::span<const std::string> words) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("-_./,:=+@%").find(letter) != std::string_view::npos;
  };
  std::vector<std::string> quoted;
  for (const std::string& word : words) {
    const bool plain = !word.empty() && std::ranges::all_of(word, is_plain);
    quoted.push_back(plain ? word : fmt::format("'{}'", join(split(word, '\''), "'\\''")));
  }
  return join(quoted, " ");
}

bool is_continuation_byte(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

std::size_t display_width(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return text.size();
  // The process's own locale is not ours to set. Without this one, each code point counts as a column.
  static auto* const unicode = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  auto* const before = ::uselocale(unicode);
  std::size_t width = 0;
  for (const wchar_t point : boost::locale::conv::utf_to_utf<wchar_t>(text.data(), text.data() + text.size()))
    width += static_cast<std::size_t>(std::abs(::wcwidth(point)));
  ::uselocale(before);
  return width;
}

}  // namespace fullwarp
