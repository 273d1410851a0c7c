#include "load/slurm/start_barrier.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <sstream>

#include "base/child_process.hpp"
#include "base/failure.hpp"
#include "base/files.hpp"
#include "base/interrupt.hpp"
#include "base/pipe.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::load {
namespace {

constexpr int kClockSamples = 16;

/// A word and its numbers. A client's first number is its rank.
struct BarrierMessage {
  std::string word;
  std::array<std::int64_t, 4> numbers{};
};

/// Empty at the end of the stream. Byte by byte, so that nothing waits in a buffer.
std::optional<BarrierMessage> read_line(int descriptor, bool is_interruptible) {
  std::string text;
  for (char letter = 0; letter != '\n';) {
    if (is_interruptible) stop_if_interrupted();
    pollfd stream{descriptor, POLLIN, 0};
    if (::poll(&stream, 1, 100) <= 0) continue;
    if (::read(descriptor, &letter, 1) <= 0) return std::nullopt;
    text += letter;
  }
  BarrierMessage line;
  std::istringstream words(text);
  words >> line.word;
  for (std::int64_t& number : line.numbers) words >> number;
  return line;
}

std::int64_t epoch_ns() {
  return Nanos(std::chrono::system_clock::now().time_since_epoch()).count() - monotonic_ns();
}

class Leader {
 public:
  Leader(int from_clients, int to_clients, std::size_t count)
      : from_(from_clients), to_(to_clients), count_(count) {}

  /// False once the clients have ended.
  bool run_barrier() {
    if (!read_from_all("ready", [](std::size_t, const BarrierMessage&) {})) return false;
    std::vector<ClockSample> best(count_, {.answered_ns = INT64_MAX});
    std::int64_t slowest_ns = 0;
    for (int round = 0; round < kClockSamples; ++round) {
      const std::int64_t asked_ns = monotonic_ns();
      write_to_all("ping\n");
      const auto note = [&](std::size_t rank, const BarrierMessage& line) {
        const ClockSample sample{asked_ns, monotonic_ns(), line.numbers[1], line.numbers[2]};
        slowest_ns = std::max(slowest_ns, sample.round_trip_ns());
        if (sample.round_trip_ns() < best[rank].round_trip_ns()) best[rank] = sample;
      };
      if (!read_from_all("pong", note)) return false;
    }
    constexpr std::int64_t kLeastNoticeNs = 100'000'000;
    const std::int64_t start_ns = monotonic_ns() + kLeastNoticeNs + 2 * slowest_ns;
    std::string start_times;
    for (std::size_t rank = 0; const ClockSample& sample : best) {
      start_times +=
          fmt::format("go {} {} {} {}\n", rank++, start_ns + sample.lead_ns(),
                      sample.lead_ns() + sample.client_epoch_ns - epoch_ns(), sample.round_trip_ns() / 2);
    }
    write_to_all(start_times);
    return true;
  }

 private:
  /// If srun has gone, the next read says so.
  void write_to_all(std::string_view text) const {
    for (ssize_t written = 0; !text.empty() && (written = ::write(to_, text.data(), text.size())) > 0;)
      text.remove_prefix(static_cast<std::size_t>(written));
  }

  template <class Take>
  [[nodiscard]] bool read_from_all(std::string_view word, Take take) const {
    for (std::size_t received = 0; received < count_;) {
      const std::optional<BarrierMessage> line = read_line(from_, false);
      if (!line || line->word == "bye") return false;
      // A site's prolog may print too.
      const auto rank = static_cast<std::size_t>(line->numbers[0]);
      if (line->word != word || rank >= count_) continue;
      take(rank, *line);
      ++received;
    }
    return true;
  }

  int from_, to_;
  std::size_t count_;
};

}  // namespace

std::int64_t slurm_number(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) throw Error(fmt::format("{} is not set, as it would be in a Slurm job", variable));
  return std::atoll(text);
}

void lead_clients(const std::vector<std::string>& client, const std::function<void()>& after_each_barrier) {
  const std::int64_t count = slurm_number("SLURM_JOB_NUM_NODES");
  std::vector<std::string> command{"srun",
                                   fmt::format("--ntasks={}", count),
                                   "--ntasks-per-node=1",
                                   "--kill-on-bad-exit=1",
                                   "--input=all",
                                   "--export=ALL",
                                   "--mpi=none"};
  // srun does not inherit it in every version.
  if (const char* cores = std::getenv("SLURM_CPUS_PER_TASK"))
    command.push_back(fmt::format("--cpus-per-task={}", cores));
  command.insert(command.end(), client.begin(), client.end());
  for (const char* variable : {"SLURM_LABELIO", "SLURM_UNBUFFEREDIO", "SLURM_STDOUTMODE"})
    ::unsetenv(variable);

  auto [their_input, to_clients] = make_pipe();
  auto [from_clients, their_output] = make_pipe();
  catch_interrupts();
  ChildProcess srun(
      {.words = command, .descriptors = {their_input.get(), their_output.get(), STDERR_FILENO}});
  their_input = {};
  their_output = {};
  Leader leader(from_clients.get(), to_clients.get(), static_cast<std::size_t>(count));
  while (leader.run_barrier()) after_each_barrier();
  to_clients = {};
  while (read_line(from_clients.get(), false)) {
  }
  srun.wait();
}

SyncedStart wait_at_barrier(std::int64_t rank) {
  File leader = File::standard_output();
  leader.write(fmt::format("ready {}\n", rank));
  while (const std::optional<BarrierMessage> line = read_line(STDIN_FILENO, true)) {
    if (line->word == "ping") leader.write(fmt::format("pong {} {} {}\n", rank, monotonic_ns(), epoch_ns()));
    const auto [addressee, start_ns, offset_ns, error_ns] = line->numbers;
    if (line->word == "go" && addressee == rank)
      return {Instant(Nanos(start_ns)), to_ms(Nanos(offset_ns)), to_ms(Nanos(error_ns))};
  }
  throw Interrupted();
}

void leave_barrier() {
  static_cast<void>(attempt([] { File::standard_output().write("bye\n"); }));
}

}  // namespace fullwarp::load
