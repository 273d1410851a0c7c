#include "report/document.hpp"

#include <algorithm>

namespace fullwarp::report {

void Section::add_table(Table table) {
  if (table.rows.empty()) return;
  for (auto column = std::ssize(table.columns); column-- > 0;) {
    if (!std::ranges::all_of(table.rows, [&](const auto& row) { return row.begin()[column].empty(); }))
      continue;
    table.columns.erase(table.columns.begin() + column);
    for (auto& row : table.rows) row.erase(row.begin() + column);
  }
  tables.push_back(std::move(table));
}

}  // namespace fullwarp::report
