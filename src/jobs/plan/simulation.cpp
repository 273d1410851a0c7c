#include "jobs/plan/simulation.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "jobs/plan/admission.hpp"
#include "jobs/plan/floor.hpp"

namespace fullwarp::jobs {
namespace {

// How far down its queue a place looks for a task, and how many of those it tries in the model.
constexpr std::size_t kLookAhead = 12;
constexpr std::size_t kMostTrials = 3;
// Seconds of work a second. Less than this is within the model's error.
constexpr double kLeastGain = 0.03;

class Simulation {
 public:
  Simulation(const Problem& problem, const TaskGraph& graph, const Tactics& tactics, std::size_t& effort)
      : problem_(problem),
        graph_(graph),
        tactics_(tactics),
        admission_(problem, tactics.core_load),
        floor_(problem, problem.tasks.size() <= kMostTasksInPhases, tactics.steers, effort),
        queues_of_place_(problem.places.size()),
        sharing_lost_(problem.places.size()),
        unmet_(problem.tasks.size()),
        ready_at_s_(problem.tasks.size()) {
    plan_.steps.resize(problem.tasks.size());
    plan_.is_steered = tactics.steers;
    for (const Task& task : problem.tasks) {
      if (!tactics.steers || !task.limits.latency) continue;
      for (const std::size_t place : task.running ? std::vector{task.running->place} : task.places)
        latency_places_.insert(place);
    }
  }

  Plan run() && {
    for (std::size_t index = 0; index < problem_.tasks.size(); ++index) {
      const Task& task = problem_.tasks[index];
      unmet_[index] = task.after.size();
      if (task.running) {
        start(index, task.running->place, task.running->progress);
      } else if (task.after.empty()) {
        enqueue(index);
      }
    }
    std::vector<Floor::Occupant> ended;
    for (fill(); !floor_.empty(); fill()) {
      const double host_speed = std::min(1.0, problem_.cores / std::max(admission_.cores_in_use(), 1e-9));
      while (ended.empty()) now_s_ += floor_.advance(host_speed, ended);
      for (const Floor::Occupant& occupant : ended) end(occupant);
      ended.clear();
    }
    plan_.makespan_s = now_s_;
    return std::move(plan_);
  }

 private:
  /// The most urgent sorts first, and of equals the first in the list.
  using Ticket = std::pair<double, std::size_t>;
  /// The ready tasks that may go to the same places.
  using Queue = std::set<Ticket>;

  struct Candidate {
    Ticket ticket;
    Queue* queue;
    double clash = 0;
  };

  [[nodiscard]] std::size_t device_of(std::size_t place) const { return problem_.places[place].device; }

  void enqueue(std::size_t task) {
    const Tactics::Choice& choice = tactics_.choices[task];
    const auto [entry, is_new] =
        queues_.try_emplace(choice.place ? std::vector{*choice.place} : problem_.tasks[task].places);
    entry->second.emplace(problem_.tasks[task].limits.latency ? -kLatencyUrgency : -choice.urgency, task);
    for (const std::size_t place : entry->first) {
      if (is_new) queues_of_place_[place].push_back(&entry->second);
      sharing_lost_[place] = false;
    }
    ready_at_s_[task] = now_s_;
  }

  [[nodiscard]] Limits limits_of(std::size_t task, std::size_t place) const {
    Limits limits = problem_.tasks[task].limits;
    limits.low_priority = limits.low_priority || tactics_.choices[task].low_priority;
    limits.latency = limits.latency && tactics_.steers;
    if (latency_places_.contains(place) && !limits.latency && !problem_.tasks[task].running)
      limits.low_priority = true;
    if (problem_.places[place].partition) limits.sm_percent.reset();
    return problem_.devices[device_of(place)].has_mps ? limits : Limits();
  }

  [[nodiscard]] Floor::Occupant occupant_of(std::size_t task, std::size_t place) const {
    const Task& spec = problem_.tasks[task];
    const Limits limits = limits_of(task, place);
    return {task,
            place,
            &graph_.demand(spec, device_of(place)),
            limits.sm_percent.value_or(100) / 100.0,
            limits.low_priority,
            host_weight(spec.host_bytes, spec.cores),
            limits.latency,
            graph_.chain_s[task]};
  }

  void start(std::size_t task, std::size_t place, double progress) {
    Step& step = plan_.steps[task];
    step.place = place;
    step.start_s = now_s_;
    step.limits = limits_of(task, place);
    admission_.enter(problem_.tasks[task], device_of(place));
    floor_.add(occupant_of(task, place), progress);
  }

  void end(const Floor::Occupant& occupant) {
    plan_.steps[occupant.task].end_s = now_s_;
    admission_.leave(problem_.tasks[occupant.task], device_of(occupant.place));
    for (std::size_t place = 0; place < problem_.places.size(); ++place) {
      if (device_of(place) == device_of(occupant.place)) sharing_lost_[place] = false;
    }
    for (const std::size_t later : graph_.dependents[occupant.task]) {
      if (--unmet_[later] == 0) enqueue(later);
    }
  }

  /// Offers each start to the place with the most to spare.
  void fill() {
    std::vector<std::size_t> open;
    for (std::size_t place = 0; place < problem_.places.size(); ++place) {
      if (!sharing_lost_[place]) open.push_back(place);
    }
    const auto fullness = [&](std::size_t place) {
      constexpr double kAnyJob = 0.1;
      const Floor::Load& load = floor_.load(place);
      const double size = std::max(1, problem_.places[place].multiprocessors);
      return std::tuple(load.jobs == 0 ? 0 : (load.compute + load.copy + kAnyJob * load.jobs) / size, -size,
                        place);
    };
    while (!open.empty() && admission_.has_free_slot()) {
      const auto emptiest = std::ranges::min_element(open, {}, fullness);
      if (!start_one_at(*emptiest)) open.erase(emptiest);
    }
  }

  [[nodiscard]] std::vector<Candidate> candidates_for(std::size_t place) {
    std::vector<Candidate> candidates;
    for (Queue* queue : queues_of_place_[place]) {
      std::size_t seen = 0;
      for (auto ticket = queue->begin(); ticket != queue->end() && seen < kLookAhead; ++ticket, ++seen) {
        const Hold hold = admission_.check(problem_.tasks[ticket->second], device_of(place));
        if (hold == Hold::nothing) candidates.push_back({*ticket, queue});
        if (hold != Hold::nothing) plan_.steps[ticket->second].hold = hold;
        if (hold != Hold::nothing && !tactics_.backfills) break;
      }
    }
    std::ranges::sort(candidates, {}, &Candidate::ticket);
    return candidates;
  }

  /// Puts first those that want what the place's occupants leave, unless they are far less urgent.
  void sort_by_fit(std::vector<Candidate>& candidates, std::size_t place) const {
    const Floor::Load& load = floor_.load(place);
    const double most_urgent = std::max(-candidates.front().ticket.first, 1e-9);
    for (Candidate& candidate : candidates) {
      const Slice& rate = occupant_of(candidate.ticket.second, place).demand->mean.rate;
      candidate.clash = std::min(1.0, load.compute) * (rate.wide_s + rate.narrow_work_s) +
                        std::min(1.0, load.copy) * rate.copy_s + candidate.ticket.first / most_urgent;
    }
    std::ranges::stable_sort(candidates, {}, &Candidate::clash);
  }

  bool start_one_at(std::size_t place) {
    if (floor_.load(place).jobs >= tactics_.most_per_place) return false;
    std::vector<Candidate> candidates = candidates_for(place);
    if (candidates.empty()) return false;
    const bool weighs =
        tactics_.weighs_sharing && floor_.load(place).jobs > 0 && problem_.devices[device_of(place)].is_gpu;
    if (weighs) sort_by_fit(candidates, place);
    candidates.resize(std::min(candidates.size(), kMostTrials));
    for (const Candidate& candidate : candidates) {
      const std::size_t task = candidate.ticket.second;
      Hold& hold = plan_.steps[task].hold;
      if (weighs && !problem_.tasks[task].limits.latency &&
          floor_.gain_from(occupant_of(task, place)) < kLeastGain) {
        hold = Hold::sharing_loses;
        continue;
      }
      if (now_s_ == ready_at_s_[task])
        hold = problem_.tasks[task].after.empty() ? Hold::nothing : Hold::dependency;
      if (now_s_ > ready_at_s_[task] && hold == Hold::nothing) hold = Hold::turn;
      candidate.queue->erase(candidate.ticket);
      start(task, place, 0);
      return true;
    }
    sharing_lost_[place] = true;
    return false;
  }

  const Problem& problem_;
  const TaskGraph& graph_;
  const Tactics& tactics_;
  Admission admission_;
  Floor floor_;
  std::map<std::vector<std::size_t>, Queue> queues_;
  std::vector<std::vector<Queue*>> queues_of_place_;
  /// The model refused every candidate, and nothing has changed there since.
  std::vector<bool> sharing_lost_;
  std::vector<std::size_t> unmet_;
  std::vector<double> ready_at_s_;
  /// Where a latency task is, or may come.
  std::set<std::size_t> latency_places_;
  double now_s_ = 0;
  Plan plan_;
};

}  // namespace

bool has_latency_task(const Problem& problem) {
  return std::ranges::any_of(problem.tasks, [](const Task& task) { return task.limits.latency; });
}

Plan simulate(const Problem& problem, const TaskGraph& graph, const Tactics& tactics, std::size_t& effort) {
  effort += problem.tasks.size();
  return Simulation(problem, graph, tactics, effort).run();
}

}  // namespace fullwarp::jobs
