#pragma once

#include <exception>

namespace fullwarp {

/// Not an `Error`, so that nothing records it as a back end's failure.
class Interrupted : public std::exception {
 public:
  [[nodiscard]] const char* what() const noexcept override { return "interrupted"; }
};

/// From now on the first SIGINT, SIGTERM or SIGHUP only asks the work to stop; a second ends the process.
void catch_interrupts();

/// Throws `Interrupted` once one has come.
void stop_if_interrupted();

/// The signal that came, or 0.
[[nodiscard]] int interrupting_signal();

}  // namespace fullwarp
