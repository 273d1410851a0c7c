#pragma once

#include <string>
#include <vector>

#include "attention/results/records.hpp"

namespace fullwarp::attn {

/// A word for each way in which a shape can differ from plain attention, such as "window=128,0". Each is
/// always in the same place, and empty if the shape lacks that feature. The pass is not among them.
[[nodiscard]] std::vector<std::string> feature_words(const records::Shape& shape);

/// `name`, then the features that the shape has, and "backward" for that pass.
[[nodiscard]] std::string with_features(std::string name, const records::Shape& shape);

}  // namespace fullwarp::attn
