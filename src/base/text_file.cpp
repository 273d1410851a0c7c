#include "base/text_file.hpp"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

/// Bytes that are not UTF-16 after all stay as they are.
std::string utf8_from_utf16(std::string bytes) {
  auto* const converter = ::iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    throw Error("this system's iconv cannot read UTF-16. Save the file as UTF-8");
  std::string text(bytes.size() / 2 * 3, '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  const bool is_valid = ::iconv(converter, &from, &unread, &to, &room) != SIZE_MAX || errno == EINVAL;
  ::iconv_close(converter);
  text.resize(text.size() - room);
  return is_valid ? std::move(text) : std::move(bytes);
}

}  // namespace

std::string decode_text(std::string bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    bytes = utf8_from_utf16(std::move(bytes));
  // Joining files leaves each one's mark at the start of a line.
  constexpr std::string_view kByteOrderMark = "\ufeff";
  if (bytes.find('\r') == std::string::npos && bytes.find(kByteOrderMark) == std::string::npos) return bytes;
  std::size_t size = 0;
  for (std::string_view rest = bytes; !rest.empty();) {
    if ((size == 0 || bytes[size - 1] == '\n') && rest.starts_with(kByteOrderMark)) {
      rest.remove_prefix(kByteOrderMark.size());
      continue;
    }
    // Converting a file to CRLF twice gives "\r\r\n".
    const bool precedes_line_feed = rest.starts_with("\r\n") || rest.starts_with("\r\r\n");
    if (!precedes_line_feed) bytes[size++] = rest.front() == '\r' ? '\n' : rest.front();
    rest.remove_prefix(1);
  }
  bytes.resize(size);
  return bytes;
}

std::string require_text(std::string bytes, std::string_view source) {
  std::string text = decode_text(std::move(bytes));
  const std::size_t zero = text.find('\0');
  if (zero == std::string::npos) return text;
  const std::string_view start = std::string_view(text).substr(0, zero + 1);
  throw InvalidInput(fmt::format("{}:{}: it is not text{}", source, std::ranges::count(start, '\n') + 1,
                                 pasting_hint(start)));
}

std::optional<std::string_view> after_prompt(std::string_view line) {
  constexpr std::size_t kNone = std::string_view::npos;
  line = trim(line);
  const std::size_t sign = line.find_first_of("$#");
  if (sign == kNone || (sign + 1 < line.size() && line[sign + 1] != ' ')) return std::nullopt;
  std::string_view place = line.substr(0, sign);
  // Conda and venv put their environment's name in front.
  if (const std::size_t end = place.find(") "); place.starts_with('(') && end != kNone)
    place.remove_prefix(end + 2);
  const std::size_t at = place.find('@');
  const bool is_debians = place.find(' ') == kNone && place.find(':', at) != kNone;
  const bool is_red_hats = place.starts_with('[') && place.ends_with(']') && at < place.find(' ');
  const bool is_bare = place.empty() && line[sign] == '$';
  if (place.find_first_of("=\"',;") != kNone || !(is_debians || is_red_hats || is_bare)) return std::nullopt;
  return trim(line.substr(sign + 1));
}

bool is_markdown_fence(std::string_view line) { return trim(line).starts_with("```"); }

std::optional<std::string_view> typography_in(std::string_view line) {
  // Within a word they may be meant, as in the name of a file.
  const auto starts_a_word = [&](std::string_view mark) {
    for (std::size_t at = 0; (at = line.find(mark, at)) != std::string_view::npos; ++at) {
      if (at == 0 || std::string_view(" ={[:,").find(line[at - 1]) != std::string_view::npos) return true;
    }
    return false;
  };
  if (line.find("\u00a0") != std::string_view::npos) return "a no-break space";
  if (starts_a_word("\u201c") || starts_a_word("\u2018") || starts_a_word("\u201e")) return "curly quotes";
  if (starts_a_word("\u2013") || starts_a_word("\u2014") || starts_a_word("\u2212")) return "a long dash";
  return std::nullopt;
}

std::string pasting_hint(std::string_view line) {
  if (line.starts_with("\x1f\x8b")) return ". The file is compressed: unpack it with gunzip";
  if (line.starts_with("PK\x03\x04"))
    return ". The file is a workbook or a zip archive: save it as CSV or as plain text";
  if (line.find('\0') != std::string_view::npos) return ". The line has zero bytes: save the file as UTF-8";
  if (is_markdown_fence(line)) return ". Remove this line, which is Markdown's";
  if (after_prompt(line)) return ". Remove this line, which is a shell's prompt";
  if (const std::optional<std::string_view> found = typography_in(line))
    return fmt::format(". The line has {}, as pasting may leave: type it plainly", *found);
  return "";
}

}  // namespace fullwarp
