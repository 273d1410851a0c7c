#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cluster/slurm.hpp"
#include "core/progress.hpp"
#include "core/run.hpp"

namespace fullwarp::cluster {

/// `verify --slurm`.
class Fleet {
 public:
  /// The nodes of `--nodelist`, or else of `--partition` or the default one, less those of `--exclude`.
  /// Throws `InvalidInput` if there is none, or if one is not known.
  explicit Fleet(const SbatchOptions& options);

  /// Runs `verify`, which is a whole command, on each node, with its results in `folder`. Throws
  /// `Interrupted` once it has recorded what there is.
  void inspect(const std::vector<std::string>& verify, const std::filesystem::path& folder,
               Recorder& recorder, const Progress& progress) const;

 private:
  [[nodiscard]] std::string submit(const SlurmNode& node, std::vector<std::string> verify,
                                   const std::filesystem::path& folder) const;

  Slurm slurm_;
  std::vector<SlurmNode> nodes_;
};

}  // namespace fullwarp::cluster
