#pragma once

#include <cstddef>

#include "report/document.hpp"

namespace fullwarp::report {

/// Keeps a report to what a browser and a reader can take, and says wherever it leaves something out.
class SizeLimit {
 public:
  void shorten(RunReport& run);
  /// No further run has room.
  [[nodiscard]] bool is_full() const { return sections_left_ == 0; }

 private:
  void shorten(Section& section);

  std::size_t sections_left_ = 600, rows_left_ = 20'000;
};

/// Stands where so many sections or runs would.
[[nodiscard]] Section left_out(std::size_t count, const char* what);

}  // namespace fullwarp::report
