#include "jobs/plan/task_graph.hpp"

#include <algorithm>

namespace fullwarp::jobs {
namespace {

double mean_known_seconds(const std::vector<PlanningTask>& tasks) {
  double sum = 0;
  double count = 0;
  for (const PlanningTask& task : tasks) {
    if (task.demands.empty()) continue;
    sum += task.demands.front()->mean.seconds;
    count += 1;
  }
  return count > 0 ? sum / count : 1;
}

}  // namespace

TaskGraph::TaskGraph(const PlanningProblem& problem)
    : guess(make_demand({}, mean_known_seconds(problem.tasks), 0)),
      dependents(problem.tasks.size()),
      chain_s(problem.tasks.size()) {
  const std::vector<PlanningTask>& tasks = problem.tasks;
  std::vector<std::size_t> unranked_dependents(tasks.size());
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    for (const std::size_t earlier : tasks[task].after) {
      dependents[earlier].push_back(task);
      ++unranked_dependents[earlier];
    }
  }
  std::vector<std::size_t> next;
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    if (unranked_dependents[task] == 0) next.push_back(task);
  }
  while (!next.empty()) {
    const std::size_t index = next.back();
    next.pop_back();
    const PlanningTask& task = tasks[index];
    const double left = task.running ? 1 - task.running->progress : 1;
    chain_s[index] += left * demand(task, problem.places[task.places.front()].device).mean.seconds;
    for (const std::size_t earlier : task.after) {
      chain_s[earlier] = std::max(chain_s[earlier], chain_s[index]);
      if (--unranked_dependents[earlier] == 0) next.push_back(earlier);
    }
  }
}

}  // namespace fullwarp::jobs
