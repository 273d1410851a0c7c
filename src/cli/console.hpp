#pragma once

#include <span>
#include <string_view>

#include "core/run.hpp"
#include "report/compose.hpp"

namespace fullwarp::cli {

/// A line on standard error.
void log(std::string_view message);

/// On a terminal, each step replaces the one before.
void show_progress(std::string_view step);

void clear_progress();

/// On standard output.
void print_tables(std::span<const Run> runs, report::Detail detail);

}  // namespace fullwarp::cli
