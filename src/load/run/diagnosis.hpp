#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "load/clock.hpp"
#include "load/net/server.hpp"
#include "load/run/trend.hpp"

namespace fullwarp::load {

/// Far above a scheduler's hiccup, and enough to change what a server sees.
inline constexpr Nanos kLate = std::chrono::milliseconds(20);

/// A pause of the client that is longer spoils the times of what was in flight.
inline constexpr Nanos kStall = std::chrono::milliseconds(100);

/// The measurements that show whether the client, the network and the server kept up.
struct RunSignals {
  bool is_closed_loop = false;
  std::int64_t requests = 0, sent = 0;
  /// Requests that the client took up more than `kLate` after it could have.
  std::int64_t late = 0;
  Nanos worst_lateness{};
  /// Those that were in flight while the client stood still for over `kStall`.
  std::int64_t stalled = 0;
  Nanos worst_stall{}, median_latency{};
  /// Those that then waited that long for a new connection.
  std::int64_t slow_to_connect = 0;
  /// Those that waited for `--max-in-flight`.
  std::int64_t queued = 0;
  /// Time-outs, and replies that say "too busy".
  std::int64_t rejected_or_timed_out = 0;

  /// Of one core: over the whole run, and while requests were late.
  double cpu_share = 0, cpu_share_when_late = 0;
  /// The share of the run for which the core was full. Replies then wait unread, though sends are on time.
  double saturated_share = 0;
  /// The errno with which the kernel refused a socket, or 0.
  int socket_shortage = 0;
  bool waited_for_output = false;

  /// The share of the run for which bytes were waiting for the network.
  double link_wait_share = 0;
  std::optional<Interface> interface{};
  double needed_bytes_per_s = 0, sent_bytes_per_s = 0, received_bytes_per_s = 0;

  /// Seconds of latency, and of service, against the scheduled time.
  Trend latency{}, service{};
  /// The same for the schedule's first half; and for its last third, the requests in flight against those
  /// sent.
  Trend early_latency{}, late_backlog{};
  double achieved_rate = 0;
  /// The run outlasted its schedule by more than the fastest request explains.
  bool has_overrun = false;
};

/// What held the run back.
struct Bottleneck {
  /// One of `records::limit`.
  std::string name;
  bool is_clients = false;
  std::string reason, remedy;
};

/// Empty if everything kept up.
[[nodiscard]] std::optional<Bottleneck> diagnose(const RunSignals& signals);

inline constexpr const char* kLinkRemedy =
    "Send less: uint8 pixels (--input-dtype uint8), the JPEG itself (--input-dtype bytes), or gRPC in place "
    "of JSON; or run the client nearer the server.";

/// "245 MB/s"
[[nodiscard]] std::string format_bandwidth(double bytes_per_s);

}  // namespace fullwarp::load
