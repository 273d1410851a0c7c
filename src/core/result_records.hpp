#pragma once

#include "core/record.hpp"

namespace fullwarp {

/// Whether the record shows that its run has measured something, and so is worth more than earlier results.
/// A description of the machine does not, nor do the failures that a typing error gives.
[[nodiscard]] bool is_a_result(const Record& record);

}  // namespace fullwarp
