#include "load/schedule/csv_table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/number.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::load {
namespace {

/// Also without the no-break spaces that a web page pads its cells with.
std::string_view trim_cell(std::string_view cell) {
  constexpr std::string_view kNoBreakSpace = "\u00a0";
  for (cell = trim(cell); cell.starts_with(kNoBreakSpace);) cell = trim(cell.substr(kNoBreakSpace.size()));
  while (cell.ends_with(kNoBreakSpace)) cell = trim(cell.substr(0, cell.size() - kNoBreakSpace.size()));
  return cell;
}

/// A Markdown fence and a shell's prompt count as comments. A spreadsheet's errors, as #REF! and ####, do
/// not.
bool is_comment(std::string_view text) {
  if (is_markdown_fence(text) || after_prompt(text)) return true;
  const bool is_error =
      text.starts_with("##") || text.starts_with("#N/A") ||
      (!text.starts_with("# ") && text.substr(0, 8).find_first_of("!?") != std::string_view::npos);
  return text.starts_with('#') && !is_error;
}

bool starts_as_number(std::string_view text) {
  text = trim_cell(text.substr(std::min(text.size(), text.find_first_not_of(" \t\""))));
  return !text.empty() && std::string_view("0123456789.+-#").find(text.front()) != std::string_view::npos;
}

/// From the last row above the numbers, or else the first row. A row of one cell has none, and a comma
/// further down is then part of a number.
char separator_of(std::string_view text) {
  std::string_view chosen;
  for (const std::string_view line : split(text, '\n')) {
    if (trim(line).empty() || is_comment(trim(line))) continue;
    if (chosen.empty() || !starts_as_number(line)) chosen = trim(line);
    if (starts_as_number(line)) break;
  }
  std::string unquoted;
  const std::vector<std::string_view> parts = split(chosen, '"');
  for (std::size_t i = 0; i < parts.size(); i += 2) unquoted += parts[i];
  for (const char separator : {';', '\t', ','}) {
    if (unquoted.find(separator) != std::string::npos) return separator;
  }
  // A program quotes a cell's comma only if commas are its separator.
  return text.find('"') == std::string_view::npos ? '\n' : ',';
}

/// As 1,500 and 1.500, which are numbers with either decimal mark.
bool has_two_readings(std::string_view cell) {
  if (cell.starts_with('+')) cell.remove_prefix(1);
  const std::size_t mark = cell.find_first_of(".,");
  return mark <= 3 && cell.size() == mark + 4 && parse_number(cell, '.') && parse_number(cell, ',');
}

std::string simplified(std::string_view name) {
  std::string simple = to_lower(name);
  // The first is the micro sign in Windows-1252, and its last byte in UTF-8.
  for (const std::string_view micro : {"\xb5", "\u03bc"}) {
    if (const std::size_t at = simple.find(micro); at != std::string::npos)
      simple.replace(at, micro.size(), "u");
  }
  std::erase_if(simple, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  return simple;
}

bool names_a_column(const std::vector<std::string>& cells) {
  const std::array names{"rate", "time", "second", "rps", "qps"};
  return std::ranges::any_of(
      cells, [&](const std::string& cell) { return std::ranges::count(names, simplified(cell)) > 0; });
}

}  // namespace

CsvTable::CsvTable(std::string bytes, std::string source) : source_(std::move(source)) {
  const std::string text = require_text(std::move(bytes), source_);
  // Excel's own way to name the separator.
  const bool is_named = text.starts_with("sep=") && text.size() > 6 && text[5] == '\n';
  separator_ = is_named ? text[4] : separator_of(text);
  read_rows(std::string_view(text).substr(is_named ? 6 : 0), is_named ? 2 : 1);

  // Of several rows above the numbers, the earlier are titles.
  auto first = rows_.begin();
  for (; first != rows_.end() && std::ranges::none_of(first->cells, starts_as_number) &&
         !names_a_column(header_);
       ++first) {
    header_ = std::move(first->cells);
    header_line_ = first->line;
  }
  rows_.erase(rows_.begin(), first);
  if (rows_.empty()) throw InvalidInput(source_ + ": it has no rows of numbers");
  width_ = has_header() ? header_.size() : rows_.front().cells.size();
  has_hundreds_.resize(width_);
  for (const Row& row : rows_) {
    if (row.cells.size() > width_)
      refuse(row.line, fmt::format("it has {} cells, and the first row has {}", row.cells.size(), width_));
    note_decimal_marks(row);
  }
}

void CsvTable::note_decimal_marks(const Row& row) {
  for (std::size_t column = 0; column < row.cells.size(); ++column) {
    const std::string& cell = row.cells[column];
    if (cell.find_first_not_of("0123456789,.") != std::string::npos) continue;
    const std::size_t mark = cell.find_last_of(",.");
    if (mark == std::string::npos) {
      if (cell.size() >= 3) has_hundreds_[column] = true;
    } else if (bool& is_shown = cell[mark] == ',' ? has_decimal_commas_ : has_decimal_points_; !is_shown) {
      is_shown = cell.find(cell[mark]) == mark && !has_two_readings(cell);
    }
  }
}

std::optional<char> CsvTable::decimal_mark_for(std::string_view cell, std::size_t column) const {
  const auto unless = [](bool is_open, char mark) { return is_open ? std::nullopt : std::optional(mark); };
  const bool has_comma = cell.find(',') != std::string_view::npos;
  // A file with semicolons may have either mark, so it must show this cell's own, and not the other.
  if (separator_ == ';')
    return unless(has_decimal_commas_ != has_comma || has_decimal_points_ == has_comma,
                  has_comma ? ',' : '.');
  if (has_comma) return unless(has_decimal_commas_ || separator_ != ',', '.');
  // A program that writes 800 without decimals does not write 1.2 as 1.200.
  const bool may_be_grouped = has_hundreds_[column] && cell.ends_with('0') && !has_decimal_points_;
  return unless(has_decimal_commas_ || may_be_grouped, '.');
}

void CsvTable::read_rows(std::string_view text, std::size_t first_line) {
  Row row{first_line, {""}};
  std::size_t line = first_line;
  const auto end_row = [&] {
    for (std::string& cell : row.cells) cell = std::string(trim_cell(cell));
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (!row.cells.empty() && !is_comment(row.cells.front())) rows_.push_back(std::move(row));
    row = {line, {""}};
  };
  bool quoted = false;
  for (const char letter : text) {
    if (letter == '\n') ++line;
    if (letter == '"' && !row.cells.front().starts_with('#')) {
      quoted = !quoted;
    } else if (letter == '\n' && !quoted) {
      end_row();
    } else if (letter == separator_ && !quoted) {
      row.cells.emplace_back();
    } else {
      row.cells.back() += letter;
    }
  }
  if (quoted) refuse(row.line, "a quotation mark is never closed");
  end_row();
}

std::optional<std::size_t> CsvTable::column(std::initializer_list<std::string_view> names) const {
  std::optional<std::size_t> found;
  for (std::size_t index = 0; index < header_.size(); ++index) {
    if (std::ranges::count(names, name(index)) == 0) continue;
    if (found)
      refuse(header_line_, fmt::format("the columns {} and {} mean the same. Keep one",
                                       quote(header_[*found]), quote(header_[index])));
    found = index;
  }
  return found;
}

std::string CsvTable::name(std::size_t column) const { return simplified(heading(column)); }

const std::string& CsvTable::text(const Row& row, std::size_t column) const {
  if (column >= row.cells.size() || row.cells[column].empty())
    refuse(row.line, fmt::format("column {} is empty", column + 1));
  return row.cells[column];
}

long double CsvTable::number(const Row& row, std::size_t column) const {
  const std::string& cell = text(row, column);
  const std::optional<char> mark = has_two_readings(cell) ? decimal_mark_for(cell, column) : '.';
  if (!mark) {
    const std::size_t whole = cell.find_first_of(".,");
    refuse(row.line,
           fmt::format("{} may have thousands or decimals. Write {}{} for thousands, or {}0 for decimals",
                       quote(cell), cell.substr(0, whole), cell.substr(whole + 1), cell));
  }
  std::optional<long double> value = parse_number<long double>(cell, *mark);
  if (!value) value = parse_number<long double>(cell, ',');
  if (!value || *value < 0) refuse(row.line, fmt::format("{} is not a number of zero or more", quote(cell)));
  return *value;
}

void CsvTable::refuse(std::size_t line, std::string_view why) const {
  throw InvalidInput(fmt::format("{}:{}: {}", source_, line, why));
}

}  // namespace fullwarp::load
