#include "jobs/local/seating.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.hpp"
#include "base/units.hpp"
#include "jobs/plan/task_graph.hpp"

namespace fullwarp::jobs {

std::string Seating::seat(std::size_t job, std::size_t place, const Limits& limits) {
  const Device& device = workload_->device_at(place);
  Room& room = rooms_[workload_->places()[place].device];
  const std::optional<Failure> failure = attempt([&] {
    if (!room.board)
      room.board =
          std::make_unique<SteeringTable>(cache_->kernel_profiles(device.model, device.multiprocessors));
  });
  const auto free = std::ranges::find(room.taken, false);
  if (failure || free == room.taken.end()) {
    reporter_->warn("steering", fmt::format("jobs on {} are not steered: {}", device.name,
                                            failure ? failure->reason : "its board is full"));
    return "";
  }
  const auto seat = static_cast<int>(free - room.taken.begin());
  room.taken[seat] = true;
  room.board->assign_slot(seat, limits.latency);
  if (limits.latency) room.board->mark_alive(seat, monotonic_ns());
  seats_[job] = {&room, seat};
  // A capped job has only some of the multiprocessors, which a lane knows nothing of.
  const bool may_move = !limits.latency && !limits.sm_percent;
  return fmt::format("{};{:d};{};{}", seat, may_move, device.uuid, room.board->address());
}

void Seating::vacate(std::size_t job) {
  const auto seated = seats_.extract(job);
  if (seated.empty()) return;
  const auto [room, seat] = seated.mapped();
  room->board->release_slot(seat);
  room->taken[seat] = false;
}

void Seating::tell_time_left(std::span<const std::size_t> jobs, const Problem& problem) {
  if (seats_.empty()) return;
  const TaskGraph graph(problem);
  for (std::size_t task = 0; task < jobs.size(); ++task) {
    const auto seated = seats_.find(jobs[task]);
    if (seated == seats_.end() || problem.tasks[task].demands.empty()) continue;
    const auto [room, seat] = seated->second;
    room->board->set_time_left(seat, graph.chain_s[task]);
  }
}

void Seating::renew(bool expects_company) {
  // A latency job keeps its room between two of its processes too.
  for (const auto& [job, seat] : seats_) {
    if (workload_->jobs()[job].limits.latency) seat.room->board->mark_alive(seat.number, monotonic_ns());
  }
  for (const auto& [device, room] : rooms_) {
    if (room.board && expects_company) room.board->expect_neighbours(monotonic_ns());
  }
}

}  // namespace fullwarp::jobs
