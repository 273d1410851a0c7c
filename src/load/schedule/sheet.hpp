#pragma once

#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fullwarp::load {

/// A table of numbers, as a person or a spreadsheet in any language saves it. Each call throws
/// `InvalidInput`, naming the file and the line.
class Sheet {
 public:
  struct Row {
    std::size_t line = 0;
    std::vector<std::string> cells;
  };

  Sheet(std::string bytes, std::string source);

  [[nodiscard]] bool has_header() const { return !header_.empty(); }
  /// There is at least one. Blank rows and comments are left out.
  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }
  [[nodiscard]] std::size_t width() const { return width_; }

  /// The column with the first of these names that the header has. Case and punctuation do not count.
  [[nodiscard]] std::optional<std::size_t> column(std::initializer_list<std::string_view> names) const;

  [[nodiscard]] const std::string& text(const Row& row, std::size_t column) const;
  /// Finite, and not negative.
  [[nodiscard]] long double number(const Row& row, std::size_t column) const;

  [[noreturn]] void refuse(std::size_t line, std::string_view why) const;
  [[nodiscard]] std::size_t header_line() const { return header_line_; }

 private:
  void read_rows(std::string_view text, std::size_t first_line);

  std::string source_;
  char separator_ = ',';
  bool has_decimal_commas_ = false;
  std::vector<std::string> header_;
  std::size_t header_line_ = 1, width_ = 0;
  std::vector<Row> rows_;
};

}  // namespace fullwarp::load
