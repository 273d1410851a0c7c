#include "load/plan/objective.hpp"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>

#include "base/names.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::load {
namespace {

constexpr auto kMetricNames = std::to_array<Named<Metric>>({{"latency", Metric::latency},
                                                            {"service", Metric::service},
                                                            {"ttft", Metric::ttft},
                                                            {"first_answer", Metric::first_answer},
                                                            {"tpot", Metric::tpot}});

[[noreturn]] void refuse_objective(std::string_view text) {
  throw InvalidInput(fmt::format(
      "{} is not an objective. Write it like 'p99<100ms', 'ttft_p90<1s' or 'errors<1%', in quotes",
      quote(text)));
}

}  // namespace

Objective Objective::parse(std::string_view text) {
  Objective objective{std::string(trim(text))};
  const std::size_t sign = text.find('<');
  if (sign == std::string_view::npos) refuse_objective(text);
  objective.is_inclusive = text.substr(sign + 1).starts_with('=');
  const std::string_view bound = text.substr(sign + (objective.is_inclusive ? 2 : 1));
  const std::string subject = to_lower(trim(text.substr(0, sign)));
  if (subject == "errors") {
    objective.metric = Metric::errors;
    // Rounded, since 100 × 0.07 is a little over 7, and 7 failures in 100 would then be under 7%.
    objective.bound = std::round(100 * parse_percent(bound) * 1e9) / 1e9;
    if (objective.bound > 0 && !trim(bound).ends_with('%'))
      throw InvalidInput(
          fmt::format("{} may bound a count or a percentage. Write it like 'errors<1%', or "
                      "'errors<=0%' for none",
                      quote(text)));
    return objective;
  }
  objective.bound = Milliseconds(parse_duration(bound)).count();

  // The point in p99.9 is not the one in ttft.p99.
  std::size_t start = subject.find_last_of("_:- ");
  if (start == std::string::npos) start = subject.find(".p");
  if (start != std::string::npos)
    objective.metric = value_in(kMetricNames, "metric", subject.substr(0, start));
  std::string statistic = subject.substr(start + 1);
  if (statistic == "mean") return objective;
  if (statistic == "max") statistic = "p100";
  // The name of the summary's field.
  if (statistic == "p999") statistic = "p99.9";
  double percent = 0;
  const char* end = statistic.data() + statistic.size();
  if (!statistic.starts_with('p') || std::from_chars(statistic.data() + 1, end, percent).ptr != end ||
      !(percent > 0) || percent > 100)
    refuse_objective(text);
  objective.quantile = percent / 100;
  return objective;
}

}  // namespace fullwarp::load
