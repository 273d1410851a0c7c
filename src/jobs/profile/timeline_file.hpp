#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "base/files.hpp"
#include "jobs/profile/observation.hpp"

namespace fullwarp::jobs {

/// A file in the Trace Event Format, which Perfetto opens: a process for each job, and a track for each
/// stream.
class TimelineFile {
 public:
  explicit TimelineFile(const std::filesystem::path& path);

  /// Times are on CLOCK_MONOTONIC. False if a process had more events than are kept.
  bool add(const std::string& job, double start_s, double end_s, std::span<const ProcessTrace> traces);
  void commit();

 private:
  void write(const std::string& event);

  ReplacedFile file_;
  std::string unwritten_;
  std::optional<double> origin_s_;
  int jobs_ = 0, tracks_ = 0;
  bool is_empty_ = true;
};

}  // namespace fullwarp::jobs
