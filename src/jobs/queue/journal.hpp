#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "jobs/results/records.hpp"
#include "jobs/store/database.hpp"

namespace fullwarp::jobs {

/// What has become of a batch's jobs, so that another runner can take over. One runner at a time has it open.
class Journal {
 public:
  struct Entry {
    /// Null `status` while an attempt runs, or between two.
    std::optional<std::string> status{};
    std::int64_t attempts = 0, failures = 0;
    /// Of its latest attempt.
    std::string device_uuid{};
    records::Job record{};
  };

  /// The folder for the jobs of that file, when run from the working directory. `content` stands in for a
  /// file that has no name.
  [[nodiscard]] static std::filesystem::path folder_for(const std::string& path, const std::string& content);

  /// Makes the folder and locks it. Both throw `InvalidInput` if another runner has it.
  [[nodiscard]] static Descriptor take_over(const std::filesystem::path& folder);
  explicit Journal(const std::filesystem::path& folder);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  /// Where a job's current attempt keeps its files.
  [[nodiscard]] std::filesystem::path attempt_folder(const std::string& key) const {
    return folder_ / "running" / key;
  }

  /// Renames this host's file, and gives its new name.
  [[nodiscard]] static std::filesystem::path set_aside(const std::filesystem::path& folder);

  /// Like the constructor, it may throw `DamagedDatabase`.
  [[nodiscard]] std::map<std::string, Entry> entries() const;
  void put(const std::string& key, const Entry& entry);
  /// Enters those that are not there as yet to run, so that a run which is killed shows as unfinished.
  void add_waiting(const std::vector<std::string>& keys);
  void erase(const std::string& key);
  void clear();

 private:
  std::filesystem::path folder_;
  Descriptor lock_;
  Database database_;
  Statement put_;
};

}  // namespace fullwarp::jobs
