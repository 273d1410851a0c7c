#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/progress.hpp"
#include "base/run.hpp"
#include "slurm/slurm.hpp"

namespace fullwarp::verify {

/// `verify --slurm`.
class Fleet {
 public:
  /// The nodes of `--nodelist`, or else of `--partition` or the default one, less those of `--exclude`.
  /// Throws `InvalidInput` if there is none, or if one is not known.
  explicit Fleet(const slurm::SbatchOptions& options);

  /// Runs `verify`, which is a whole command, on each node, with its results in `folder`. Throws
  /// `Interrupted` once it has recorded what there is.
  void inspect(const std::vector<std::string>& verify, const std::filesystem::path& folder,
               Recorder& recorder, const Progress& progress) const;

 private:
  [[nodiscard]] std::string submit(const slurm::SlurmNode& node, std::vector<std::string> verify,
                                   const std::filesystem::path& folder) const;

  slurm::Slurm slurm_;
  std::vector<slurm::SlurmNode> nodes_;
};

}  // namespace fullwarp::verify
