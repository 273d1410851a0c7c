#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/run.hpp"
#include "base/run_records.hpp"
#include "verify/results/records.hpp"
#include "verify/slurm/outliers.hpp"

namespace fullwarp::verify {

struct NodeReport {
  records::Node node;
  NodeFacts facts;
  /// Those that are not routine, and the claims, each naming the node.
  std::vector<records::Finding> findings{};
  std::vector<records::Claim> claims{};
};

/// `granted_gpus` is how many Slurm gave. Without whole results the node is in error, for the reason
/// `why_not`.
[[nodiscard]] NodeReport read_node(const std::string& name, const std::filesystem::path& results,
                                   int granted_gpus, const std::string& why_not);

/// Each node, with its outliers and its status, and then the findings.
void record_fleet(std::vector<NodeReport> reports, Recorder& recorder);

}  // namespace fullwarp::verify
