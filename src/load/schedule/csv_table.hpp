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
class CsvTable {
 public:
  struct Row {
    std::size_t line = 0;
    std::vector<std::string> cells;
  };

  CsvTable(std::string bytes, std::string source);

  [[nodiscard]] bool has_header() const { return !header_.empty(); }
  /// There is at least one. Blank rows and comments are left out.
  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }
  [[nodiscard]] std::size_t width() const { return width_; }

  /// The one column that has any of these names. Case and punctuation do not count.
  [[nodiscard]] std::optional<std::size_t> column(std::initializer_list<std::string_view> names) const;

  /// A column's header as it was written, and in lower case without punctuation.
  [[nodiscard]] const std::string& heading(std::size_t column) const { return header_.at(column); }
  [[nodiscard]] std::string name(std::size_t column) const;
  [[nodiscard]] char separator() const { return separator_; }

  [[nodiscard]] const std::string& text(const Row& row, std::size_t column) const;
  /// Finite, and not negative. A number such as 1,500 or 1.500 is refused if the file leaves its meaning
  /// open.
  [[nodiscard]] long double number(const Row& row, std::size_t column) const;

  [[noreturn]] void refuse(std::size_t line, std::string_view why) const;
  [[nodiscard]] std::size_t header_line() const { return header_line_; }

 private:
  void read_rows(std::string_view text, std::size_t first_line);
  void note_decimal_marks(const Row& row);
  /// For a cell such as 1,500 or 1.500. Empty if the file leaves it open.
  [[nodiscard]] std::optional<char> decimal_mark_for(std::string_view cell, std::size_t column) const;

  std::string source_;
  char separator_ = ',';
  /// What the cells that can be read only one way show.
  bool has_decimal_commas_ = false, has_decimal_points_ = false;
  /// For each column, whether it has a whole number of three digits or more.
  std::vector<bool> has_hundreds_;
  std::vector<std::string> header_;
  std::size_t header_line_ = 1, width_ = 0;
  std::vector<Row> rows_;
};

}  // namespace fullwarp::load
