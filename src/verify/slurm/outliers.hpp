#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/run_records.hpp"
#include "device/gpu/records.hpp"
#include "verify/results/records.hpp"

namespace fullwarp::verify {

/// What `verify` recorded on one node.
struct NodeFacts {
  std::string name;
  records::Text driver{};
  std::vector<records::Gpu> gpus{};
  std::vector<records::Probe> probes{};
};

struct Outlier {
  std::string node;
  /// Such as "driver", or a probe's name.
  std::string aspect;
  records::Finding finding;
};

/// Sets each GPU beside the others of its model: its figures against their median, and its settings against
/// the commonest.
[[nodiscard]] std::vector<Outlier> find_outliers(std::span<const NodeFacts> nodes);

/// The node, and the devices on it.
[[nodiscard]] std::vector<std::string> on_node(const std::string& node,
                                               const std::vector<std::string>& devices);

}  // namespace fullwarp::verify
