#pragma once

#include <string>
#include <string_view>
#include <vector>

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
/// What held a GPU's clock down, from its `throttle_reasons`.
[[nodiscard]] std::string clock_limits_cell(const std::vector<std::string>& reasons);

/// "1 job", "2 jobs"
[[nodiscard]] std::string counted(std::size_t count, std::string_view noun);
/// "a, b, c and 5 more"
[[nodiscard]] std::string first_few(const std::vector<std::string>& names);
[[nodiscard]] std::string with_full_stop(const std::string& text);

}  // namespace fullwarp::report
