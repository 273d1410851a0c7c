#include "link/channel/publisher_wait.hpp"

#include <fmt/core.h>

#include <array>

#include "base/text.hpp"
#include "base/units.hpp"
#include "link/channel/wait_limits.hpp"

namespace fullwarp::link {
namespace {

/// The caller holds the channel's mutex.
std::string describe_failure(ChannelState& channel, const PublisherWait& wait) {
  const std::array<std::string, 5> awaited{
      fmt::format("{} readers", wait.count), "room for " + format_bytes(wait.count),
      "a reader with room for the message", "its messages to be received", "its messages to be released"};
  const ChannelStatus now = channel.status();
  return fmt::format(
      "the channel {} waited in vain for {}. It has {} readers, {} messages in flight, and {} of {} in use",
      quote(channel.name), awaited.at(static_cast<std::size_t>(wait.awaited)), now.readers.size(),
      now.in_flight, format_bytes(now.pool.used_bytes), format_bytes(now.pool.max_bytes));
}

}  // namespace

void refuse_closed(const ChannelState& channel) {
  throw InvalidInput(fmt::format("the channel {} is closed", quote(channel.name)));
}

void refuse_timed_out(ChannelState& channel, const PublisherWait& wait) {
  const std::scoped_lock lock(channel.mutex);
  throw TimedOut(describe_failure(channel, wait));
}

void check_for_stall(ChannelState& channel, const PublisherWait& wait, StallTimer& timer) {
  // Before the lock, since Python's count takes the GIL.
  const std::size_t threads = count_threads();
  const std::scoped_lock lock(channel.mutex);
  channel.leases.collect();
  const std::optional<Stall> stall =
      find_stall(wait.awaited, channel.leases, channel.borrowed.borrowers(), threads);
  if (timer.has_run_out(stall) && stall) refuse_stall(*stall, wait.awaited, describe_failure(channel, wait));
}

}  // namespace fullwarp::link
