#pragma once

#include "cli/features.hpp"

namespace fullwarp {

/// That of the whole program.
inline const report::Catalog& catalog() {
  static const report::Catalog all = cli::catalog_of(cli::features());
  return all;
}

}  // namespace fullwarp
