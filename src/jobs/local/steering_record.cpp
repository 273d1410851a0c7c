#include "jobs/local/steering_record.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <tuple>

#include "jobs/profile/trace_summary.hpp"

namespace fullwarp::jobs {
namespace {

constexpr std::size_t kMostRoutes = 40;

/// Those with the most time first.
std::vector<agent::RoutedLaunches> merged_routes(std::span<const agent::SteeringReport> processes) {
  std::map<std::tuple<std::string, std::int64_t, std::int64_t, std::optional<std::int64_t>>,
           agent::RoutedLaunches>
      by_key;
  for (const agent::SteeringReport& process : processes) {
    for (const agent::RoutedLaunches& route : process.routes) {
      const auto [entry, is_new] =
          by_key.try_emplace({route.name, route.blocks, route.threads, route.multiprocessors}, route);
      if (!is_new) entry->second.launches += route.launches;
    }
  }
  std::vector<agent::RoutedLaunches> routes;
  routes.reserve(by_key.size());
  for (auto& [key, route] : by_key) routes.push_back(std::move(route));
  std::ranges::stable_sort(routes, std::greater(), [](const agent::RoutedLaunches& route) {
    return std::pair(route.each_s * static_cast<double>(route.launches), route.launches);
  });
  return routes;
}

}  // namespace

records::Steering steering_record(std::span<const agent::SteeringReport> processes) {
  using agent::SteeringReport;
  const auto sum = [&](std::int64_t SteeringReport::* count) {
    return std::transform_reduce(processes.begin(), processes.end(), std::int64_t{0}, std::plus(),
                                 std::mem_fn(count));
  };
  records::Steering record{.launches = sum(&SteeringReport::launches),
                           .timed = sum(&SteeringReport::timed_launches),
                           .graphs = sum(&SteeringReport::graphs),
                           .cooperative = sum(&SteeringReport::cooperative),
                           .clusters = sum(&SteeringReport::clusters),
                           .others = sum(&SteeringReport::others)};
  for (const SteeringReport& process : processes) {
    if (process.why_not) record.reason = process.why_not;
  }
  std::int64_t moved = 0;
  for (const agent::RoutedLaunches& route : merged_routes(processes)) {
    if (route.multiprocessors) moved += route.launches;
    if (record.routes.size() < kMostRoutes)
      record.routes.push_back(
          {readable_name(route.name), route.blocks, route.threads, route.multiprocessors, route.launches});
  }
  record.moved = moved;
  return record;
}

}  // namespace fullwarp::jobs
