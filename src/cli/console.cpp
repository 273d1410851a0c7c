#include "cli/console.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "core/files.hpp"
#include "core/text.hpp"
#include "report/formats/formats.hpp"

namespace fullwarp::cli {
namespace {

bool is_capable_terminal(int descriptor) {
  const char* terminal = std::getenv("TERM");
  return ::isatty(descriptor) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void write_error_stream(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

bool progress_is_showing = false;

}  // namespace

void clear_progress() {
  if (std::exchange(progress_is_showing, false)) write_error_stream("\r\x1b[K");
}

void log(std::string_view message) {
  clear_progress();
  write_error_stream("fullwarp: " + printable(message) + "\n");
}

void show_progress(std::string_view step) {
  if (!is_capable_terminal(STDERR_FILENO)) {
    write_error_stream(printable(step) + "\n");
    return;
  }
  clear_progress();
  // A line that wraps could not be cleared.
  winsize size{};
  const bool sized = ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  write_error_stream(printable(step.substr(0, sized ? size.ws_col - 1U : step.size())));
  progress_is_showing = true;
}

void print_tables(std::span<const Run> runs, report::Detail detail) {
  clear_progress();
  const char* no_colour = std::getenv("NO_COLOR");
  const bool colour = is_capable_terminal(STDOUT_FILENO) && (no_colour == nullptr || *no_colour == '\0');
  File::standard_output().write(report::to_terminal(report::compose(runs, detail), colour));
}

}  // namespace fullwarp::cli
