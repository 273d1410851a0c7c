#include "base/number.hpp"

#include <cmath>
#include <locale>
#include <sstream>
#include <string>

namespace fullwarp {
namespace {

class Notation final : public std::numpunct<char> {
 public:
  Notation(char decimal_mark, char separator, const char* grouping)
      : decimal_mark_(decimal_mark), separator_(separator), grouping_(grouping) {}

 private:
  char do_decimal_point() const override { return decimal_mark_; }
  char do_thousands_sep() const override { return separator_; }
  std::string do_grouping() const override { return grouping_; }

  char decimal_mark_, separator_;
  const char* grouping_;
};

template <class Real>
std::optional<Real> parse_in(const std::locale& locale, const std::string& text) {
  std::istringstream stream(text);
  stream.imbue(locale);
  Real value = 0;
  stream >> std::noskipws >> value;
  if (stream.fail() || !stream.eof() || !std::isfinite(static_cast<double>(value))) return std::nullopt;
  return value;
}

}  // namespace

template <class Real>
std::optional<Real> parse_number(std::string_view text, char decimal_mark) {
  std::string plain(text);
  // No-break, thin and narrow no-break spaces, and the Swiss apostrophe.
  for (const std::string_view wide : {"\u00a0", "\u2009", "\u202f", "\u2019"}) {
    for (std::size_t at = 0; (at = plain.find(wide, at)) != std::string::npos;)
      plain.replace(at, wide.size(), " ");
  }
  const std::size_t group = plain.find_first_of(decimal_mark == '.' ? ", '_" : ". '_");
  if (group == std::string::npos) {
    if (const std::size_t mark = plain.find(decimal_mark); mark != std::string::npos) plain[mark] = '.';
    return parse_in<Real>(std::locale::classic(), plain);
  }
  // Neither "0,594" nor "1,200E+03" has thousands.
  if (plain[plain.find_first_not_of("+-")] == '0' || plain.find_first_of("eE") != std::string::npos)
    return std::nullopt;
  const auto parse_grouped = [&](const char* grouping) {
    return parse_in<Real>({std::locale::classic(), new Notation(decimal_mark, plain[group], grouping)},
                          plain);
  };
  const std::optional<Real> value = parse_grouped("\3");
  // India groups as in 12,34,567, but only with commas: 1.22.333 is a version.
  return value || plain[group] != ',' ? value : parse_grouped("\3\2");
}

template std::optional<double> parse_number(std::string_view, char);
template std::optional<long double> parse_number(std::string_view, char);

}  // namespace fullwarp
