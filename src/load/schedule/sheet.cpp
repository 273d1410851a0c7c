#include "load/schedule/sheet.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <cstdlib>

#include "base/text.hpp"
#include "base/text_file.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::load {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::string with_plain_lines_and_spaces(std::string_view text) {
  std::string plain;
  plain.reserve(text.size());
  while (!text.empty()) {
    std::size_t taken = 1;
    char letter = text.front() == '\r' ? '\n' : text.front();
    if (text.starts_with("\r\n")) taken = 2;
    for (const std::string_view space : {"\u00a0", "\u202f", "\u2009"}) {
      if (!text.starts_with(space)) continue;
      taken = space.size();
      letter = ' ';
    }
    plain += letter;
    text.remove_prefix(taken);
  }
  return plain;
}

/// What pasting leaves is one: Markdown's fence, a shell's prompt. A spreadsheet's errors, as #REF! and ####,
/// are none.
bool is_comment(std::string_view text) {
  if (is_markdown_fence(text) || after_prompt(text)) return true;
  const bool is_error =
      text.starts_with("##") || text.starts_with("#N/A") ||
      (!text.starts_with("# ") && text.substr(0, 8).find_first_of("!?") != std::string_view::npos);
  return text.starts_with('#') && !is_error;
}

bool starts_as_number(std::string_view text) {
  text = text.substr(std::min(text.size(), text.find_first_not_of(" \t\"")));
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

/// Whether `mark` could be grouping thousands, as in 1,000 and 12,500,000.
bool groups_thousands(std::string_view digits, char mark) {
  const std::vector<std::string_view> groups = split(digits, mark);
  const auto is_group = [](std::string_view group) {
    return group.size() == 3 && std::ranges::all_of(group, is_digit);
  };
  return groups.size() > 1 && !groups[0].empty() && groups[0].size() <= 3 && groups[0][0] != '0' &&
         std::all_of(groups.begin() + 1, groups.end(), is_group);
}

/// With a point for the decimals and no grouping.
std::string plain_number(std::string text, char separator) {
  for (const char mark : {' ', '\''}) {
    if (groups_thousands(text.substr(0, text.find_first_of(".,")), mark)) std::erase(text, mark);
  }
  const std::size_t comma = text.rfind(',');
  const std::size_t point = text.rfind('.');
  if (comma != std::string::npos && point != std::string::npos) {
    const char mark = comma < point ? ',' : '.';
    if (groups_thousands(text.substr(0, std::max(comma, point)), mark)) std::erase(text, mark);
  } else if (groups_thousands(text, ',') && separator == ',') {
    std::erase(text, ',');
  }
  std::ranges::replace(text, ',', '.');
  return text;
}

std::string simplified(std::string_view name) {
  std::string simple = to_lower(name);
  for (const std::string_view micro : {"\u00b5", "\u03bc"}) {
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

Sheet::Sheet(std::string bytes, std::string source) : source_(std::move(source)) {
  if (bytes.starts_with("PK\x03\x04"))
    throw InvalidInput(source_ + ": it is a workbook. Save the sheet as CSV");
  const std::string text = with_plain_lines_and_spaces(decode_text(std::move(bytes)));
  if (text.find('\0') != std::string::npos)
    throw InvalidInput(source_ + ": it has zero bytes. Save it as UTF-8");
  // Excel's own way to name the separator.
  const bool is_named = text.starts_with("sep=") && text.size() > 6 && text[5] == '\n';
  separator_ = is_named ? text[4] : separator_of(text);
  read_rows(std::string_view(text).substr(is_named ? 6 : 0), is_named ? 2 : 1);

  // Of several rows above the numbers, the earlier are titles.
  while (!rows_.empty() && std::ranges::none_of(rows_.front().cells, starts_as_number) &&
         (!has_header() || !names_a_column(header_))) {
    header_ = rows_.front().cells;
    header_line_ = rows_.front().line;
    rows_.erase(rows_.begin());
  }
  if (rows_.empty()) throw InvalidInput(source_ + ": it has no rows of numbers");
  width_ = has_header() ? header_.size() : rows_.front().cells.size();
  has_bare_hundreds_.resize(width_);
  for (const Row& row : rows_) {
    if (row.cells.size() > width_)
      refuse(row.line, fmt::format("it has {} cells, and the first row has {}", row.cells.size(), width_));
    note_decimal_marks(row);
  }
}

void Sheet::note_decimal_marks(const Row& row) {
  for (std::size_t column = 0; column < row.cells.size(); ++column) {
    const std::string& cell = row.cells[column];
    if (cell.find_first_not_of("0123456789,.") != std::string::npos) continue;
    const std::size_t mark = cell.find_last_of(",.");
    if (mark == std::string::npos) {
      if (cell.size() >= 3) has_bare_hundreds_[column] = true;
    } else if (cell.find(cell[mark]) == mark && !groups_thousands(cell, cell[mark])) {
      (cell[mark] == ',' ? has_decimal_commas_ : has_decimal_points_) = true;
    }
  }
}

bool Sheet::is_ambiguous(const std::string& cell, std::size_t column) const {
  if (groups_thousands(cell, ','))
    return separator_ == ',' ? has_decimal_commas_
                             : separator_ != ';' || !has_decimal_commas_ || has_decimal_points_;
  if (!groups_thousands(cell, '.')) return false;
  // A program that writes 800 without decimals does not write 1.2 as 1.200.
  const bool looks_grouped = has_bare_hundreds_[column] && cell.ends_with('0') && !has_decimal_points_;
  return (separator_ == ';' && !has_decimal_points_) || has_decimal_commas_ || looks_grouped;
}

void Sheet::read_rows(std::string_view text, std::size_t first_line) {
  Row row{first_line, {""}};
  std::size_t line = first_line;
  const auto end_row = [&] {
    for (std::string& cell : row.cells) cell = std::string(trim(cell));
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

std::optional<std::size_t> Sheet::column(std::initializer_list<std::string_view> names) const {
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

std::string Sheet::name(std::size_t column) const { return simplified(heading(column)); }

const std::string& Sheet::text(const Row& row, std::size_t column) const {
  if (column >= row.cells.size() || row.cells[column].empty())
    refuse(row.line, fmt::format("column {} is empty", column + 1));
  return row.cells[column];
}

long double Sheet::number(const Row& row, std::size_t column) const {
  const std::string& cell = text(row, column);
  if (is_ambiguous(cell, column))
    refuse(
        row.line,
        fmt::format(
            "{} may have thousands or decimals. Write it without grouping, or with other than three decimals",
            quote(cell)));
  const std::string plain = plain_number(cell, separator_);
  char* end = nullptr;
  const long double value = std::strtold(plain.c_str(), &end);
  if (end != plain.data() + plain.size() || plain.find_first_of("xX") != std::string::npos ||
      !std::isfinite(static_cast<double>(value)) || value < 0)
    refuse(row.line, fmt::format("{} is not a number of zero or more", quote(cell)));
  return value;
}

void Sheet::refuse(std::size_t line, std::string_view why) const {
  throw InvalidInput(fmt::format("{}:{}: {}", source_, line, why));
}

}  // namespace fullwarp::load
