#include "base/text.hpp"
#include "report/formats/formats.hpp"

namespace fullwarp::report {
namespace {

std::string markdown_text(const std::string& text) {
  constexpr std::string_view kMarkup = "\\`*_[]<>|#&~$@!";
  std::string result;
  for (const char letter : printable(text)) {
    if (kMarkup.find(letter) != std::string_view::npos) result += '\\';
    result += letter;
  }
  return result;
}

/// At the start of an item, "-", "+" or "1." would open a list of its own.
std::string list_item(const std::string& text) {
  std::string item(trim(markdown_text(text)));
  const std::size_t mark = item.find_first_not_of("0123456789");
  if (mark != std::string::npos &&
      std::string_view(mark == 0 ? "-+" : ".)").find(item[mark]) != std::string_view::npos) {
    item.insert(mark, "\\");
  }
  return "- " + item + "\n";
}

std::string table_text(const Table& table) {
  std::string text =
      table.caption.empty() ? "" : "**" + markdown_text(std::string(trim(table.caption))) + "**\n\n";
  std::string rule = "|";
  text += "|";
  for (const Column& column : table.columns) {
    text += " " + markdown_text(column.title) + " |";
    rule += column.align == Column::Align::left ? "---|" : "--:|";
  }
  text += "\n" + rule + "\n";
  for (const auto& row : table.rows) {
    text += "|";
    for (const std::string& cell : row) text += " " + markdown_text(cell) + " |";
    text += "\n";
  }
  return text;
}

void add_section(const Section& section, std::vector<std::string>& blocks) {
  if (section.empty()) return;
  blocks.push_back("## " + markdown_text(section.title) + "\n");
  std::string facts;
  for (const auto& [name, value] : section.facts) facts += list_item(join(std::vector{name, value}, ": "));
  blocks.push_back(facts);
  for (const Table& table : section.tables) blocks.push_back(table_text(table));
  std::string notes;
  for (const std::string& note : section.notes) notes += list_item(note);
  blocks.push_back(notes);
}

}  // namespace

std::string to_markdown(const Document& document) {
  std::vector<std::string> blocks;
  for (const RunReport& run : document) {
    blocks.push_back("# fullwarp" + (run.title.empty() ? "" : ": " + markdown_text(run.title)) + "\n");
    add_section(run.summary, blocks);
    for (const Section& section : run.sections) add_section(section, blocks);
  }
  std::erase(blocks, "");
  return join(blocks, "\n");
}

}  // namespace fullwarp::report
