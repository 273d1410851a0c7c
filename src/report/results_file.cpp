#include "report/results_file.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error_context.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "base/units.hpp"
#include "device/cpu/host.hpp"
#include "measure/records.hpp"

namespace fullwarp::report {
namespace {

constexpr std::size_t kMostRecords = 2'000'000;

constexpr std::string_view kStartOfRun = R"({"kind":"environment",)";

/// Empty for a line that `may_be_cut`, and is.
std::optional<Record> parse_line(std::string_view line, const std::string& where, bool may_be_cut) {
  try {
    return Record::parse(line);
  } catch (const InvalidInput& error) {
    if (may_be_cut && line.starts_with('{')) return std::nullopt;
    const std::string hint = pasting_hint(line);
    throw InvalidInput(
        fmt::format("{}: {}{}", where, error.what(),
                    hint.empty() ? ". A results file has one JSON object on each line" : hint));
  }
}

/// The kind of a whole line as fullwarp spells it, without parsing it. Empty for any other line.
std::string_view spelled_kind(std::string_view line) {
  constexpr std::string_view kStart = R"({"kind":")";
  if (!line.starts_with(kStart) || !line.ends_with('}')) return {};
  line.remove_prefix(kStart.size());
  return line.substr(0, line.find('"'));
}

/// Takes a file in blocks of whole lines, so that its text is never in memory all at once.
class ResultsParser {
 public:
  ResultsParser(const Catalog& catalog, std::string source, RecordsToRead wanted)
      : catalog_(&catalog), source_(std::move(source)), wanted_(wanted) {}

  /// `following` is the start of the next block, and empty for the last one.
  void add_block(std::string_view text, std::string_view following) {
    const bool has_line_end = text.ends_with('\n');
    // After a power cut, a file may end in zeros.
    if (following.empty()) text = text.substr(0, text.find_last_not_of(std::string_view(" \t\n\0", 4)) + 1);
    for (; !text.empty(); ++line_number_) {
      const std::size_t size = std::min(text.size(), text.find('\n'));
      std::string_view line = trim(text.substr(0, size));
      text.remove_prefix(std::min(text.size(), size + 1));
      // `cat` joins the next file's first line to a line that was cut.
      for (std::size_t next = 0; (next = line.find(kStartOfRun, 1)) != std::string_view::npos;) {
        add_line(line.substr(0, std::min(next, line.substr(0, next).find('\0'))), true);
        line.remove_prefix(next);
      }
      const std::string_view rest = text.empty() ? following : text;
      add_line(line, rest.empty() ? !(has_line_end && line.ends_with('}')) : rest.starts_with(kStartOfRun));
    }
  }

  Results finish() && {
    if (results_.runs.empty()) throw InvalidInput(source_ + ": it holds no records");
    // Earlier releases wrote secrets.
    for (Run& run : results_.runs) {
      SecretFilter filter;
      for (const Provider& provider : catalog_->providers) {
        if (provider.collect_secrets != nullptr) provider.collect_secrets(run, filter);
      }
      for (std::size_t i = 0; i < run.records.size(); ++i)
        run.records.replace(i, filter.hide(run.records[i]));
    }
    return std::move(results_);
  }

 private:
  [[nodiscard]] bool is_only_for_csv(std::string_view name) const {
    const RecordKind* kind = catalog_->find(name);
    return kind != nullptr && kind->is_only_for_csv;
  }

  void add_line(std::string_view line, bool may_be_cut) {
    const bool has_run = !results_.runs.empty();
    if (line.empty() || (has_run && wanted_ != RecordsToRead::all && is_only_for_csv(spelled_kind(line))))
      return;
    const std::string where = fmt::format("{}:{}", source_, line_number_);
    if (const std::optional<Record> record = parse_line(line, where, may_be_cut && has_run)) {
      with_context(where, [&] { add_record(*record); });
    } else {
      results_.warnings.push_back(where + ": the last line is incomplete, and was left out");
      results_.runs.back().has_cut_line = true;
    }
  }

  void add_record(const Record& record) {
    const std::string kind = record.kind();
    if (kind == records::Environment::kKind) {
      std::int64_t schema = 0;
      record.read("schema", schema);
      if (schema < 1 || schema > records::kSchema) {
        throw InvalidInput(fmt::format("it has schema {}, and this fullwarp reads schema {}. Use a newer one",
                                       schema, records::kSchema));
      }
      results_.runs.push_back({.source = source_});
    } else if (results_.runs.empty()) {
      throw InvalidInput(
          fmt::format("a results file starts with an `environment` record, not {}", quote(kind)));
    }
    catalog_->check(record);
    if (is_only_for_csv(kind)) {
      if (wanted_ != RecordsToRead::all) return;
    } else if (++record_count_ > kMostRecords) {
      throw InvalidInput(
          fmt::format("the file has more than {} records. Split it between runs", kMostRecords));
    }
    results_.runs.back().records.push_back(record);
  }

  const Catalog* catalog_;
  std::string source_;
  RecordsToRead wanted_;
  std::size_t line_number_ = 1, record_count_ = 0;
  Results results_;
};

/// The file's name for messages. Throws `InvalidInput` for a survey's folder.
std::string source_of(const std::filesystem::path& path) {
  if (std::error_code unreadable; std::filesystem::exists(path / "results.jsonl", unreadable))
    throw InvalidInput(fmt::format("{} is a folder. Name its file, {}", quote(path.native()),
                                   quote((path / "results.jsonl").native())));
  return path == "-" ? "standard input" : printable(path.native());
}

std::size_t largest_file() { return std::max(2 * kGiB, cpu::Host().available_memory().value_or(0) / 3); }

}  // namespace

ResultsFile read_results_file(const std::filesystem::path& path) {
  return {source_of(path), decode_text(read_file(path == "-" ? "/dev/stdin" : path, largest_file()))};
}

Results parse_results(const Catalog& catalog, std::string_view text, const std::string& source) {
  ResultsParser parser(catalog, source, RecordsToRead::those_shown);
  parser.add_block(decode_text(std::string(text)), {});
  return std::move(parser).finish();
}

Results read_results(const Catalog& catalog, const std::filesystem::path& path, RecordsToRead wanted) {
  const std::string source = source_of(path);
  ResultsParser parser(catalog, source, wanted);
  File file = File::open(path == "-" ? "/dev/stdin" : path);
  const std::size_t limit = largest_file();
  std::string unparsed;
  std::string chunk(kMiB, '\0');
  for (std::uint64_t total = 0;;) {
    const std::size_t count = file.read(chunk.data(), chunk.size());
    total += count;
    if (std::max(total, file.size().value_or(0)) > limit)
      throw InvalidInput(fmt::format("{}: it is larger than the limit of {}", source, format_bytes(limit)));
    unparsed.append(chunk, 0, count);
    if (count < chunk.size()) break;
    // A block ends where a record starts. UTF-16 is decoded as one block, since only its start has the mark.
    const std::size_t last_start = chunk.rfind("\n{\"", count - kStartOfRun.size() - 1);
    if (last_start == std::string::npos || unparsed.starts_with("\xff\xfe") ||
        unparsed.starts_with("\xfe\xff"))
      continue;
    const std::size_t end = unparsed.size() - count + last_start + 1;
    parser.add_block(decode_text(unparsed.substr(0, end)), std::string_view(unparsed).substr(end));
    unparsed.erase(0, end);
  }
  parser.add_block(decode_text(std::move(unparsed)), {});
  return std::move(parser).finish();
}

}  // namespace fullwarp::report
