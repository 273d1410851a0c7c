#pragma once

#include <string>
#include <string_view>

#include "base/record_fields.hpp"

// A value as a table shows it. What is unknown is empty.
namespace fullwarp::report {

[[nodiscard]] std::string count_cell(const records::Count& count);
[[nodiscard]] std::string figure_cell(const records::Number& value, const std::string& suffix = "");
[[nodiscard]] std::string time_cell(const records::Number& milliseconds);
[[nodiscard]] std::string seconds_cell(const records::Number& seconds);
[[nodiscard]] std::string memory_cell(const records::Number& mebibytes);
[[nodiscard]] std::string error_cell(const records::Number& difference);
[[nodiscard]] std::string percent_cell(const records::Number& part, const records::Number& whole);
/// Without its "void", and cut short: a template's name can run to thousands of letters.
[[nodiscard]] std::string kernel_cell(std::string_view name);

}  // namespace fullwarp::report
