#include "load/run/diagnosis.hpp"

#include <fmt/core.h>

#include <cstring>

#include "load/results/records.hpp"

namespace fullwarp::load {
namespace {

namespace limit = records::limit;

/// Latency that grows by this much a second means that 3% less is served than is sent.
constexpr double kLeastGrowth = 0.03;
/// Of a core. A loop that waits for a free place is never late, so only its use of the core can show that it
/// sets the pace.
constexpr double kPaceSettingCpu = 0.9;
/// Of the run. With the core full for so long, replies lay unread, even if every send was on time.
constexpr double kLongSaturation = 0.25;
/// Of a core, while requests were late. With less, the thread was kept from running.
constexpr double kBusyWhileLate = 0.75;
/// Of an interface's speed. Headers and acknowledgements take the rest.
constexpr double kUsableLink = 0.85;
/// Of the run. Any large upload makes bytes wait for a moment.
constexpr double kLongLinkWait = 0.5;

/// Enough to reach the 99th percentile. One alone may be anything.
bool are_many(std::int64_t count, const Evidence& evidence) {
  return count >= 2 && 100 * count > evidence.requests;
}

/// Seconds of latency a second, or 0.
double growth_of(const Evidence& evidence) {
  if (evidence.is_closed_loop) return 0;
  // Where all requests share the server or the link, the last are fast again, as the others leave.
  const bool piles_up = evidence.late_backlog.clear_rise(2 * kLeastGrowth) > 0;
  return std::max(evidence.latency.clear_rise(kLeastGrowth),
                  piles_up ? evidence.early_latency.clear_rise(kLeastGrowth, 3) : 0);
}

std::optional<Limit> clients_limit(const Evidence& evidence) {
  constexpr const char* kMoreClients =
      "Split the load over several clients. With large payloads, send less or leave out TLS.";
  const bool is_held_back = evidence.is_closed_loop || are_many(evidence.queued, evidence);
  if (evidence.sent > 0 && ((is_held_back && evidence.cpu_share >= kPaceSettingCpu) ||
                            evidence.saturated_share >= kLongSaturation))
    return Limit{
        limit::kClientCpu, true,
        fmt::format("the client's sending thread used {:.0f}% of its core", 100 * evidence.cpu_share),
        kMoreClients};
  if (evidence.starved_by != 0 &&
      (are_many(evidence.late, evidence) || are_many(evidence.slow_to_connect, evidence))) {
    return Limit{
        limit::kClientSockets, true,
        fmt::format("the client could open no more connections ({})", std::strerror(evidence.starved_by)),
        "Raise `ulimit -Hn` or net.ipv4.ip_local_port_range, or give --max-in-flight."};
  }
  const bool was_late = are_many(evidence.late, evidence);
  // A stall of under a tenth of the latency hardly changes the figures.
  const bool was_stalled =
      are_many(evidence.stalled, evidence) && 10 * evidence.worst_stall >= evidence.median_latency;
  if (!was_late && !was_stalled) return std::nullopt;
  const std::string lateness =
      was_late ? fmt::format("{} of {} requests were taken up late, by up to {}", evidence.late,
                             evidence.requests, format_duration(evidence.worst_lateness))
               : fmt::format("{} of {} replies may have lain unread for up to {}", evidence.stalled,
                             evidence.requests, format_duration(evidence.worst_stall));
  if (evidence.waited_for_output)
    return Limit{limit::kClientOutput, true,
                 lateness + ", while the records could not be written fast enough",
                 "Write --jsonl to a faster place, or leave it out."};
  if (evidence.cpu_share_when_late >= kBusyWhileLate)
    return Limit{limit::kClientCpu, true, lateness + ", while the client's sending thread filled its core",
                 kMoreClients};
  return Limit{
      limit::kClientPaused, true,
      fmt::format("{}, while the client got {:.0f}% of a core", lateness, 100 * evidence.cpu_share_when_late),
      "Give the client a core of its own, away from the server and from other work."};
}

std::optional<Limit> links_limit(const Evidence& evidence) {
  const double usable = evidence.interface ? kUsableLink * evidence.interface->bytes_per_s : HUGE_VAL;
  if (evidence.received_bytes_per_s >= usable)
    return Limit{
        limit::kLink, true,
        fmt::format("the replies fill the link, with {}", format_bandwidth(evidence.received_bytes_per_s)),
        "Use gRPC or --encoding binary, or a faster link."};
  if (evidence.link_wait_share < kLongLinkWait && evidence.sent_bytes_per_s < usable) return std::nullopt;
  const std::string need =
      evidence.is_closed_loop ? "" : ", and the load needs " + format_bandwidth(evidence.needed_bytes_per_s);
  return Limit{
      limit::kLink, true,
      fmt::format("the link is full: it carried {}{}", format_bandwidth(evidence.sent_bytes_per_s), need),
      kLinkRemedy};
}

}  // namespace

std::string format_bandwidth(double bytes_per_s) {
  if (bytes_per_s >= 1e9) return format_figure(bytes_per_s / 1e9) + " GB/s";
  return bytes_per_s >= 1e6 ? format_figure(bytes_per_s / 1e6) + " MB/s"
                            : format_figure(bytes_per_s / 1e3) + " kB/s";
}

std::optional<Limit> diagnose(const Evidence& evidence) {
  if (std::optional<Limit> own = clients_limit(evidence)) return own;
  const double growth = growth_of(evidence);
  const bool turns_away = are_many(evidence.turned_away, evidence);
  if (growth > 0 || turns_away || evidence.is_closed_loop || evidence.has_overrun) {
    if (std::optional<Limit> link = links_limit(evidence)) return link;
  }

  constexpr const char* kLessLoad = "Lower the rate; --find-max searches for the highest that holds.";
  const bool cap_held = are_many(evidence.queued, evidence);
  if (growth > 0 && (!cap_held || evidence.service.clear_rise(kLeastGrowth) > growth / 2)) {
    return Limit{
        limit::kServer, false,
        fmt::format("the server fell behind: it answered {} a second, and latency grew by {} each second",
                    format_figure(evidence.achieved_rate), format_duration(Seconds(growth))),
        kLessLoad};
  }
  if (turns_away)
    return Limit{limit::kServer, false,
                 fmt::format("the server was too busy or too slow for {} of {} requests",
                             evidence.turned_away, evidence.requests),
                 kLessLoad};
  if (cap_held) {
    return Limit{
        limit::kMaxInFlight, false,
        fmt::format("{} of {} requests waited for --max-in-flight", evidence.queued, evidence.requests),
        "Raise it, or leave it out, to see what the server does with the whole load."};
  }
  if (are_many(evidence.slow_to_connect, evidence)) {
    return Limit{
        limit::kServer, false,
        fmt::format("{} of {} requests were sent late, waiting for the server to accept a connection",
                    evidence.slow_to_connect, evidence.requests),
        "Raise the server's listen backlog, or --warm-connections."};
  }
  return std::nullopt;
}

}  // namespace fullwarp::load
