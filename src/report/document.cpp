#include "report/document.hpp"

#include <algorithm>

namespace fullwarp::report {

void Table::drop_empty_columns() {
  for (auto column = std::ssize(columns); column-- > 0;) {
    if (!std::ranges::all_of(rows, [&](const auto& row) { return row.begin()[column].empty(); })) continue;
    columns.erase(columns.begin() + column);
    for (auto& row : rows) row.erase(row.begin() + column);
  }
}

}  // namespace fullwarp::report
