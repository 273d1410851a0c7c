#include "command/console.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "base/files.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"
#include "report/formats/formats.hpp"

namespace fullwarp::command {
namespace {

bool is_capable_terminal(int descriptor) {
  const char* terminal = std::getenv("TERM");
  return ::isatty(descriptor) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void write_error_stream(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

std::size_t progress_lines = 0;

/// Erases them, from the last up.
std::string erasure() {
  std::string codes;
  for (std::size_t line = std::exchange(progress_lines, 0); line > 0; --line)
    codes += line > 1 ? "\r\x1b[K\x1b[A" : "\r\x1b[K";
  return codes;
}

}  // namespace

void clear_progress() { write_error_stream(erasure()); }

void log(std::string_view message) {
  clear_progress();
  write_error_stream("fullwarp: " + printable(hide_secrets(message)) + "\n");
}

bool shows_live_progress() { return is_capable_terminal(STDERR_FILENO); }

void show_progress_lines(std::span<const std::string> lines) {
  // A line that wraps or scrolls away could not be cleared.
  winsize size{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row < 2)
    size = {.ws_row = 24, .ws_col = 80};
  std::string text = erasure();
  for (const std::string& line : lines.first(std::min<std::size_t>(lines.size(), size.ws_row - 1U))) {
    std::string shown = printable(hide_secrets(line));
    std::size_t end = std::min<std::size_t>(shown.size(), size.ws_col - 1U);
    while (end > 0 && end < shown.size() && is_continuation_byte(shown[end])) --end;
    text += (progress_lines++ == 0 ? "" : "\n") + shown.substr(0, end);
  }
  write_error_stream(text);
}

void show_progress(std::string_view step) {
  if (shows_live_progress()) {
    show_progress_lines(std::array{std::string(step)});
  } else {
    write_error_stream(printable(hide_secrets(step)) + "\n");
  }
}

void print_tables(const report::Document& document) {
  clear_progress();
  const char* no_colour = std::getenv("NO_COLOR");
  const bool colour = is_capable_terminal(STDOUT_FILENO) && (no_colour == nullptr || *no_colour == '\0');
  File::standard_output().write(report::to_terminal(document, colour));
}

}  // namespace fullwarp::command
