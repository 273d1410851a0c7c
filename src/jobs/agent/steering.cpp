#include "jobs/agent/steering.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::jobs::agent {
namespace {

// Each write takes the seat's cache line from the neighbours.
constexpr std::int64_t kSayEveryNs = 1'000'000;
// For pacing: were a kernel without a profile free, all its launches would be queued before it had one.
constexpr double kUnknownKernelSeconds = 2e-3;

}  // namespace

Steering::Words Steering::parse(const std::string& seat) {
  const std::vector<std::string_view> words = split(seat, ';');
  const int number = std::atoi(seat.c_str());
  if (words.size() != 4 || number < 0 || number >= Board::kSeats)
    throw Error(std::string(kSeatVariable) + " is damaged");
  return {number, words[1] == "1", to_lower(words[2]), std::string(words[3])};
}

Steering::Steering(const std::string& seat) : Steering(parse(seat)) {}

Steering::Steering(const Words& words)
    : seat_(words.seat), may_move_(words.may_move), device_(words.device), board_(words.address) {}

void Steering::tell_habit(const Slice& cost, std::int64_t now_ns) {
  habit_.note(cost);
  const double appetite = habit_.appetite();
  if ((appetite > 0) == said_it_wants_room_ && now_ns - said_at_ns_ < kSayEveryNs) return;
  board_.say_appetite(seat_, appetite, now_ns);
  said_it_wants_room_ = appetite > 0;
  said_at_ns_ = now_ns;
}

std::optional<Router::Order> Steering::decide(const Launch& launch, const SeenKernel* kernel,
                                              std::int64_t now_ns) {
  const LaunchKind kind = launch.kind == LaunchKind::plain && kernel != nullptr
                              ? kernel->kind.value_or(launch.kind)
                              : launch.kind;
  ++launches_.at(static_cast<std::size_t>(kind));
  if (kernel == nullptr) return std::nullopt;
  if (kernel->cost) tell_habit(*kernel->cost, now_ns);
  if (!may_move_ || kind != LaunchKind::plain || !kernel->queues_blocks) return std::nullopt;
  if (kernel->cost && kernel->cost->movable_s <= 0) return std::nullopt;

  board_.read_neighbours(seat_, now_ns, neighbours_);
  if (neighbours_.empty() && !board_.expects_company(now_ns)) return std::nullopt;
  if (!kernel->cost) return Router::Order{kUnknownKernelSeconds};
  return Router::Order{kernel->cost->kernel_s, *kernel->cost,
                       room_to_leave(board_.claim_at(seat_, now_ns), neighbours_)};
}

void Steering::report(const KernelTable& table, SteeringReport& report) const {
  const auto count = [&](LaunchKind kind) { return launches_.at(static_cast<std::size_t>(kind)); };
  report.graphs = count(LaunchKind::graph);
  report.cooperative = count(LaunchKind::cooperative);
  report.clusters = count(LaunchKind::cluster);
  report.others = count(LaunchKind::other);
  report.launches =
      count(LaunchKind::plain) + report.graphs + report.cooperative + report.clusters + report.others;
  for (const SeenKernel& kernel : table.all()) {
    const double each_s = kernel.cost ? kernel.cost->kernel_s : 0;
    std::int64_t unmoved = kernel.launches;
    for (const auto& [multiprocessors, launches] : kernel.moved) {
      report.routes.push_back(
          {kernel.name, kernel.blocks, kernel.threads, multiprocessors, launches, each_s});
      unmoved -= launches;
    }
    if (unmoved > 0)
      report.routes.push_back({kernel.name, kernel.blocks, kernel.threads, std::nullopt, unmoved, each_s});
  }
}

}  // namespace fullwarp::jobs::agent
