#include "compare/shell_start.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/pipe.hpp"

namespace fullwarp::compare {

ShellStart::ShellStart() {
  // Scripts choose low numbers for themselves. The copy is inherited, unlike the pipe's own ends.
  constexpr int kLowestNumber = 40;
  Pipe pipe = make_pipe(O_NONBLOCK);
  reader_ = std::move(pipe.reader);
  writer_ = Descriptor(::fcntl(pipe.writer.get(), F_DUPFD, kLowestNumber));
  if (!writer_.is_open()) throw Error(fmt::format("cannot make a pipe: {}", std::strerror(errno)));
}

void ShellStart::add_timestamp(std::vector<std::string>& words) const {
  std::string& script = *std::next(std::ranges::find(words, "--"));
  script.insert(0, fmt::format("echo \"${{EPOCHREALTIME-}}\" >&{0}; exec {0}>&-\n", writer_.get()));
}

Seconds ShellStart::duration(const Ending& ending) const {
  constexpr std::size_t kLongestTimestamp = 18;
  std::string digits(kLongestTimestamp, ' ');
  if (::read(reader_.get(), digits.data(), digits.size()) <= 0) return {};
  // Seconds and six decimals, with the locale's own mark between them.
  std::erase_if(digits, [](unsigned char letter) { return std::isdigit(letter) == 0; });
  const Seconds taken =
      std::chrono::microseconds(std::atoll(digits.c_str())) -
      std::chrono::duration_cast<std::chrono::microseconds>(ending.started.time_since_epoch());
  return taken > Seconds::zero() && taken < ending.wall ? taken : Seconds::zero();
}

}  // namespace fullwarp::compare
