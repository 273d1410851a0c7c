#include <fmt/core.h>

#include <array>
#include <boost/regex.hpp>
#include <optional>

#include "compare/metrics/escape_filter.hpp"
#include "compare/metrics/metric.hpp"
#include "compare/metrics/number.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::compare {
namespace {

boost::regex compile(const std::string& pattern) {
  boost::regex regex;
  try {
    regex.assign(pattern, boost::regex::perl | boost::regex::no_mod_s);
  } catch (const std::runtime_error& error) {
    throw InvalidInput(fmt::format("{} is not a regular expression: {}", quote(pattern), error.what()));
  }
  if (regex.mark_count() == 0) {
    throw InvalidInput(fmt::format(
        R"({} has no group. Put parentheses around the number, as in 'speed: ([\d.,]+)')", quote(pattern)));
  }
  return regex;
}

/// The last match in one stream, found through a window that slides over it.
class Search {
 public:
  struct Match {
    std::string captured;
    /// The capture, with a little of the text on each side.
    std::string surroundings;
    std::size_t offset = 0;
    bool comma_left_matched = false;
    bool comma_right_matched = false;
  };

  void feed(std::string_view bytes, const boost::regex& regex) {
    filter_.append(bytes, window_);
    if (window_.size() < kWindow) return;
    scan(regex, window_.size() - kLongestMatch);
    const std::size_t dropped = std::min(resume_, window_.size() - kLongestMatch) - kContext;
    window_.erase(0, dropped);
    resume_ -= dropped;
  }

  void finish(const boost::regex& regex) { scan(regex, window_.size()); }

  std::optional<Match> last;
  bool values_differ = false;
  bool gave_up = false;

 private:
  static constexpr std::size_t kWindow = 256 * kKiB;
  static constexpr std::size_t kLongestMatch = 16 * kKiB;
  static constexpr std::size_t kContext = 32;

  /// Takes the matches that start before `limit`. A later one may be cut short, and waits for more text.
  void scan(const boost::regex& regex, std::size_t limit) {
    const char* start = window_.data();
    const auto flags = resume_ > 0 ? boost::match_prev_avail | boost::match_not_bob : boost::match_default;
    try {
      for (boost::cregex_iterator found(start + resume_, start + window_.size(), regex, flags), end;
           found != end && (*found)[0].first < start + limit; ++found) {
        resume_ = static_cast<std::size_t>((*found)[0].second - start);
        keep(*found);
      }
    } catch (const std::runtime_error&) {
      gave_up = true;
    }
    resume_ = std::max(resume_, limit);
  }

  void keep(const boost::cmatch& match) {
    // With alternatives, the first group that took part.
    const auto group =
        std::find_if(match.begin() + 1, match.end(), [](const auto& g) { return g.length() > 0; });
    if (group == match.end()) return;
    const std::string_view captured = trim(std::string_view(group->first, group->second));
    if (captured.empty()) return;
    values_differ = values_differ || (last && last->captured != captured);
    const auto at = static_cast<std::size_t>(captured.data() - window_.data());
    Match& kept = last ? *last : last.emplace();
    kept.captured = captured;
    kept.offset = std::min(at, kContext);
    kept.surroundings.assign(window_, at - kept.offset, kept.offset + captured.size() + kContext);
    kept.comma_left_matched = match[0].first < group->first;
    kept.comma_right_matched = match[0].second > group->second;
  }

  EscapeFilter filter_;
  std::string window_;
  std::size_t resume_ = 0;
};

class RegexReader final : public MetricReader {
 public:
  explicit RegexReader(const std::string& pattern) : pattern_(pattern), regex_(compile(pattern)) {}

  void start() override { searches_ = {}; }

  void feed(Source source, std::string_view bytes) override {
    searches_.at(static_cast<std::size_t>(source)).feed(bytes, regex_);
  }

  std::vector<Figure> finish() override {
    for (Search& search : searches_) {
      search.finish(regex_);
      if (search.gave_up) {
        throw InvalidInput(fmt::format(
            "printed text that takes too long to search for {}. Start the pattern with fixed text",
            quote(pattern_)));
      }
      if (search.last)
        return {
            {.metric = "metric", .value = value_of(*search.last), .one_of_several = search.values_differ}};
    }
    throw InvalidInput(fmt::format("printed nothing that matches {}", quote(pattern_)));
  }

 private:
  [[nodiscard]] double value_of(const Search::Match& match) const {
    // A comma that the pattern spells out is a separator.
    const bool names_comma = pattern_.find(',') != std::string::npos;
    const auto longer =
        number_around(match.surroundings, match.offset, match.offset + match.captured.size(),
                      names_comma && match.comma_left_matched, names_comma && match.comma_right_matched);
    if (longer) {
      throw InvalidInput(fmt::format(
          R"(printed {}, of which the pattern takes only {}. Let the group take the whole number, as ([-+\d.,eE]+) does)",
          quote(*longer), quote(match.captured)));
    }
    return read_number(match.captured);
  }

  std::string pattern_;
  boost::regex regex_;
  /// Standard output, then standard error.
  std::array<Search, 2> searches_;
};

}  // namespace

std::unique_ptr<MetricReader> regex_reader(const std::string& pattern) {
  return std::make_unique<RegexReader>(pattern);
}

bool runs_llama_bench(const std::string& command) {
  static const boost::regex call(R"(llama-bench\b[^|;&]*\s(-o|--output)\s+['"]?jsonl?\b([^|>]|2>)*\z)");
  return boost::regex_search(command, call);
}

}  // namespace fullwarp::compare
