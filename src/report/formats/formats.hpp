#pragma once

#include <span>
#include <string>

#include "base/run.hpp"
#include "report/document.hpp"

namespace fullwarp::report {

[[nodiscard]] std::string to_terminal(const Document& document, bool colour);
[[nodiscard]] std::string to_markdown(const Document& document);

/// One file that needs no network.
[[nodiscard]] std::string to_html(const Document& document);

/// A row a record, and a column for every field of any of them, known to this release or not.
/// `write` gets it piece by piece.
void write_csv(std::span<const Run> runs, const std::function<void(std::string_view)>& write);

}  // namespace fullwarp::report
