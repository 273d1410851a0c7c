#pragma once

#include <optional>
#include <string>
#include <vector>

#include "attention/results/records.hpp"
#include "base/run.hpp"

namespace fullwarp::attn {

struct BackendResult {
  records::Measurement measurement;
  std::optional<records::OutputCheck> check;
};

struct ShapeResult {
  records::Shape shape;
  /// What tells this shape from the run's others, such as "N=512".
  std::string label;
  std::vector<BackendResult> backends;
  std::optional<records::Case> failed_to_start;

  [[nodiscard]] const BackendResult* find(const std::string& backend) const;
};

/// A run's attention records, joined by shape and back end, in the order of the run.
struct AttentionResults {
  /// What all shapes have in common.
  std::string shared_label;
  /// "forward", "backward" or "forward and backward".
  std::string passes = records::pass::kForward;
  std::vector<std::string> backend_names;
  std::vector<ShapeResult> shapes;
};

[[nodiscard]] AttentionResults gather_attention(const Run& run);

}  // namespace fullwarp::attn
