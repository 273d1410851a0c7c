#pragma once

#include <span>
#include <string_view>

#include "report/document.hpp"

namespace fullwarp::command {

/// A line on standard error.
void log(std::string_view message);

/// On a terminal, each step replaces the one before.
void show_progress(std::string_view step);

/// Whether standard error is a terminal that can redraw.
[[nodiscard]] bool shows_live_progress();
/// On such a terminal, these replace what was shown before. Those that do not fit are left out.
void show_progress_lines(std::span<const std::string> lines);

void clear_progress();

/// On standard output.
void print_tables(const report::Document& document);

}  // namespace fullwarp::command
