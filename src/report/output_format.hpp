#pragma once

#include <string_view>

namespace fullwarp::report {

/// A kind of file that fullwarp writes. It replaces only an earlier file of the same kind.
struct OutputFormat {
  /// It follows "would be overwritten with".
  const char* name;
  bool (*matches)(std::string_view start_of_file);
};

}  // namespace fullwarp::report
