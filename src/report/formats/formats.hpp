#pragma once

#include <span>
#include <string>

#include "report/document.hpp"
#include "report/results_file.hpp"

namespace fullwarp::report {

[[nodiscard]] std::string to_terminal(const Document& document, bool colour);
[[nodiscard]] std::string to_markdown(const Document& document);

/// One file that needs no network.
[[nodiscard]] std::string to_html(const Document& document);

/// A row a record, and a column for every field of any of them, known to this release or not.
/// `write` gets it piece by piece. The files have passed `parse_results`.
void write_csv(std::span<const ResultsFile> files, const std::function<void(std::string_view)>& write);

}  // namespace fullwarp::report
