#pragma once

#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "base/supervisor.hpp"

namespace fullwarp::compare {

/// Finds how long the shell took to start, for one run. In a terminal the shell is already running, and a
/// file named by BASH_ENV can take longer than the command.
class ShellStart {
 public:
  ShellStart();

  /// Makes the shell of `words`, which are from `shell_words`, tell us the time before it runs its line.
  void add_timestamp(std::vector<std::string>& words) const;

  /// The part of `ending.wall` before the line began. Zero before bash 5, which has no clock.
  [[nodiscard]] Seconds duration(const Ending& ending) const;

 private:
  Descriptor reader_, writer_;
};

}  // namespace fullwarp::compare
