#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "device/gpu/records.hpp"

namespace pugi {
class xml_node;  // NOLINT(readability-identifier-naming)
}

// Where nvidia-smi prints an error: in place of a value, or on a line beside its XML.
namespace fullwarp::verify {

/// Whether these words, in place of a value, are an error such as "GPU is lost".
[[nodiscard]] bool is_smi_error(std::string_view value);

/// `gpu` is a card's element.
[[nodiscard]] std::vector<records::FailedQuery> failed_queries_in(const pugi::xml_node& gpu);

/// Their bus addresses, in lower case. The domain has fewer digits than in the XML.
[[nodiscard]] std::set<std::string> cards_with_inforom_warning(std::string_view text);

/// The lines on which nvidia-smi says that it could not reach the driver or a card.
[[nodiscard]] std::vector<std::string> smi_failures(std::string_view text);

}  // namespace fullwarp::verify
