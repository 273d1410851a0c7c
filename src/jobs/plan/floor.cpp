#include "jobs/plan/floor.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "jobs/agent/shared/decision.hpp"

namespace fullwarp::jobs {

Floor::Floor(const Problem& problem, bool in_phases, bool steers, std::size_t& effort)
    : problem_(&problem),
      in_phases_(in_phases),
      steers_(steers),
      effort_(&effort),
      devices_(problem.devices.size()),
      loads_(problem.places.size()) {}

std::span<const Phase> Floor::phases_of(const Occupant& occupant) const {
  return in_phases_ ? occupant.demand->phases : std::span(&occupant.demand->mean, 1);
}

void Floor::change_load(const Occupant& occupant, int sign) {
  const Slice& rate = occupant.demand->mean.rate;
  Load& load = loads_[occupant.place];
  host_weight_ += sign * occupant.host_weight;
  load.jobs += sign;
  load.compute += sign * (rate.wide_s + rate.narrow_work_s);
  load.copy += sign * rate.copy_s;
  Device& device = devices_[problem_->places[occupant.place].device];
  device.speeds_are_stale = true;
  device.throughput.reset();
}

void Floor::add(Occupant occupant, double progress) {
  const std::span<const Phase> phases = phases_of(occupant);
  double done_s = progress * occupant.demand->mean.seconds;
  while (occupant.phase + 1 < phases.size() && done_s >= phases[occupant.phase].seconds)
    done_s -= phases[occupant.phase++].seconds;
  occupant.left_s = phases[occupant.phase].seconds - done_s;
  devices_[problem_->places[occupant.place].device].occupants.push_back(occupant);
  change_load(occupant, 1);
  ++count_;
}

void Floor::put_in_lanes(std::size_t device) {
  // As the agent's `Lanes` ask of the driver.
  constexpr int kPerGroup = 8;
  const std::vector<Occupant>& occupants = devices_[device].occupants;
  const auto is_movable = [](const Tenant& tenant) {
    return tenant.cap == 1 && is_mostly_movable(tenant.phase->rate);
  };
  std::vector<ShareRequest> claims;
  claims.reserve(occupants.size());
  double movable_s = 0;
  for (std::size_t i = 0; i < occupants.size(); ++i) {
    claims.push_back(
        {occupants[i].is_latency, requested_share_at(tenants_[i].phase->rate), occupants[i].chain_s});
    if (is_movable(tenants_[i])) movable_s += tenants_[i].phase->rate.movable_s;
  }
  for (std::size_t i = 0; i < occupants.size(); ++i) {
    if (!is_movable(tenants_[i])) continue;
    const Slice& rate = tenants_[i].phase->rate;
    const int whole = problem_->places[occupants[i].place].multiprocessors;
    const ShareRequest own = std::exchange(claims[i], {});
    const std::optional<int> lane =
        choose_sm_groups(rate, share_to_leave(own, claims), {whole, kPerGroup, whole / kPerGroup});
    claims[i] = own;
    // Lanes overlap, so those in them divide the same multiprocessors.
    if (lane)
      tenants_[i].cap =
          std::min(kMostCapWithRoom, 1.0 * *lane * kPerGroup / whole) / (1 + movable_s - rate.movable_s);
  }
}

double Floor::estimate(std::size_t device, bool at_means) {
  tenants_.clear();
  for (const Occupant& occupant : devices_[device].occupants) {
    const Place& place = problem_->places[occupant.place];
    const int profiled_on = occupant.demand->multiprocessors;
    const bool sizes_are_known = place.multiprocessors > 0 && profiled_on > 0;
    tenants_.push_back(
        {.phase = at_means ? &occupant.demand->mean : &phases_of(occupant)[occupant.phase],
         .size = sizes_are_known ? static_cast<double>(place.multiprocessors) / profiled_on : 1,
         .cap = occupant.cap,
         .low_priority = occupant.low_priority,
         .partition = place.partition.value_or(0)});
  }
  if (steers_ && problem_->devices[device].has_mps) put_in_lanes(device);
  estimate_speeds(tenants_, problem_->devices[device].has_mps);
  *effort_ += tenants_.size();
  double sum = 0;
  for (const Tenant& tenant : tenants_) sum += tenant.speed;
  return sum;
}

double Floor::gain_from(const Occupant& newcomer) {
  const std::size_t index = problem_->places[newcomer.place].device;
  Device& device = devices_[index];
  if (!device.throughput) device.throughput = estimate(index, true);
  const double before = *device.throughput;
  device.occupants.push_back(newcomer);
  const double after = estimate(index, true);
  device.occupants.pop_back();
  return after - before;
}

double Floor::speed_of(const Occupant& occupant, double host_speed) const {
  // Start-ups slow one another, by loading libraries; loops that drive the GPU were not seen to.
  if (phases_of(occupant)[occupant.phase].rate.busy_s > 0) return std::min(host_speed, occupant.speed);
  const double stretch =
      host_stretch(occupant.host_weight, host_weight_ - occupant.host_weight, problem_->cores);
  return std::min(host_speed, occupant.speed / (1 + occupant.speed * (stretch - 1)));
}

double Floor::advance(double host_speed, std::vector<Occupant>& ended) {
  double step_s = std::numeric_limits<double>::max();
  for (std::size_t index = 0; index < devices_.size(); ++index) {
    Device& device = devices_[index];
    if (device.speeds_are_stale && problem_->devices[index].is_gpu) {
      const double throughput = estimate(index, false);
      if (!in_phases_) device.throughput = throughput;
      for (std::size_t i = 0; i < tenants_.size(); ++i) device.occupants[i].speed = tenants_[i].speed;
    }
    device.speeds_are_stale = false;
    for (const Occupant& occupant : device.occupants)
      step_s = std::min(step_s, std::max(0.0, occupant.left_s) / speed_of(occupant, host_speed));
  }

  constexpr double kRounding = 1e-7;
  for (Device& device : devices_) {
    for (Occupant& occupant : device.occupants) {
      occupant.left_s -= step_s * speed_of(occupant, host_speed);
      if (occupant.left_s > kRounding) continue;
      device.speeds_are_stale = true;
      if (++occupant.phase < phases_of(occupant).size()) {
        occupant.left_s = phases_of(occupant)[occupant.phase].seconds;
      } else {
        ended.push_back(occupant);
        change_load(occupant, -1);
      }
    }
    if (device.speeds_are_stale)
      count_ -=
          std::erase_if(device.occupants, [&](const Occupant& o) { return o.phase == phases_of(o).size(); });
  }
  return step_s;
}

}  // namespace fullwarp::jobs
