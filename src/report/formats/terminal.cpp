#include <algorithm>

#include "base/text.hpp"
#include "report/formats/formats.hpp"

namespace fullwarp::report {
namespace {

using Row = std::vector<std::string>;

class Terminal {
 public:
  explicit Terminal(bool colour) : colour_(colour) {}

  void write(const RunReport& run, bool titled) {
    if (titled) heading("== " + printable(run.title));
    for (const Section& section : run.sections) write(section);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  static constexpr std::string_view kBold = "\x1b[1m";
  static constexpr std::string_view kFaint = "\x1b[2m";

  void write(const Section& section) {
    std::string title = section.title;
    if (!section.tables.empty() && !section.tables.front().caption.empty())
      title += ": " + section.tables.front().caption;
    heading(printable(title));

    std::vector<Row> facts;
    facts.reserve(section.facts.size());
    for (const auto& [name, value] : section.facts) facts.push_back({name, value});
    grid(std::move(facts), {{"", Column::Align::left}, {"", Column::Align::left}}, false);
    for (const Table& table : section.tables) {
      // The first one's caption is in the heading.
      if (&table != &section.tables.front()) {
        line("");
        if (!table.caption.empty()) line("  " + printable(table.caption) + ":");
      }
      std::vector<Row> rows(1);
      for (const Column& column : table.columns) rows.front().push_back(column.title);
      rows.insert(rows.end(), table.rows.begin(), table.rows.end());
      grid(std::move(rows), table.columns, true);
    }
    for (const std::string& note : section.notes) line("  " + printable(note));
  }

  void grid(std::vector<Row> rows, const std::vector<Column>& columns, bool has_header) {
    std::vector<std::size_t> widths(columns.size());
    for (Row& row : rows) {
      for (std::size_t i = 0; i < row.size(); ++i) {
        row[i] = printable(row[i]);
        // One huge cell must not pad every other row to its width.
        constexpr std::size_t kWidestColumn = 60;
        widths[i] = std::max(widths[i], std::min(kWidestColumn, display_width(row[i])));
      }
    }
    for (const Row& row : rows) {
      std::string text;
      for (std::size_t i = 0; i < row.size(); ++i) {
        const std::string padding(widths[i] - std::min(widths[i], display_width(row[i])), ' ');
        text += "  " + (columns[i].align == Column::Align::left ? row[i] + padding : padding + row[i]);
      }
      text.erase(text.find_last_not_of(' ') + 1);
      line(text, has_header && &row == &rows.front() ? kFaint : "");
    }
  }

  void heading(const std::string& title) {
    if (!text_.empty()) line("");
    line(title, kBold);
  }

  void line(const std::string& text, std::string_view style = "") {
    text_ += colour_ && !style.empty() ? std::string(style) + text + "\x1b[0m\n" : text + "\n";
  }

  bool colour_;
  std::string text_;
};

}  // namespace

std::string to_terminal(const Document& document, bool colour) {
  Terminal terminal(colour);
  for (const RunReport& run : document) terminal.write(run, document.size() > 1);
  return terminal.text();
}

}  // namespace fullwarp::report
