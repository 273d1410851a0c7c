#pragma once

#include <list>
#include <stop_token>

#include "load/run/sender.hpp"

namespace fullwarp::load {

/// Starts the clock, now or at a time that several clients have agreed on, and runs the senders on the
/// calling thread until they finish, a signal comes, or a stop is asked for.
void run_send_loop(Loop& loop, std::list<Sender>& senders, std::optional<Instant> synced_start,
                   const std::stop_token& stop);

}  // namespace fullwarp::load
