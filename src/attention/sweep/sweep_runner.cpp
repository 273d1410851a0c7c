#include "attention/sweep/sweep_runner.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "attention/sweep/find_python.hpp"
#include "attention/sweep/worker_connection.hpp"
#include "base/child_process.hpp"
#include "base/interrupt.hpp"

namespace fullwarp::attn {
namespace {

constexpr std::string_view kRunWorker = "from fullwarp._sweep_worker import main\nmain()";

std::array<Descriptor, 2> connected_sockets() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw Error(std::string("cannot make a socket for Python: ") + std::strerror(errno));
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

template <class T>
std::optional<T> common_value(const std::vector<Case>& cases, std::optional<T> records::Shape::* field) {
  const std::optional<T> first = to_record(cases.front()).*field;
  return std::ranges::all_of(cases, [&](const Case& shape) { return to_record(shape).*field == first; })
             ? first
             : std::nullopt;
}

}  // namespace

class SweepRunner::PythonWorker {
  using enum WorkerConnection::Kind;

 public:
  // The socket is its standard input, which a script that wraps Python passes on. What a library prints goes
  // to our standard error, since our standard output may carry records.
  PythonWorker(const std::vector<std::string>& words, std::array<Descriptor, 2> sockets)
      : connection_(std::move(sockets[0])),
        process_({.words = words, .descriptors = {sockets[1].get(), STDERR_FILENO, STDERR_FILENO}}) {}

  /// Gives PyTorch's version.
  std::string load(const Sweep& sweep) try {
    connection_.send_sweep(sweep);
    return receive().text;
  } catch (const WorkerConnection::Closed&) {
    throw Error("PyTorch's back ends are not available: Python " + wait().describe() + " while loading them");
  }

  void run(Recorder& recorder, const Progress& show) try {
    connection_.send(start);
    for (auto message = receive(); message.kind != done; message = receive()) {
      if (message.kind == record) {
        recorder.add(Record::parse(message.text));
      } else {
        stop_if_interrupted();
        show(message.text);
      }
    }
    wait();
  } catch (const WorkerConnection::Closed&) {
    throw Error("the Python process that timed our back ends and PyTorch's " + wait().describe());
  }

 private:
  WorkerConnection::Message receive() {
    WorkerConnection::Message message = connection_.receive();
    if (message.kind == unsupported) throw Unsupported(message.text);
    if (message.kind == error) throw Error(message.text);
    return message;
  }

  /// Ctrl-C reaches the worker too, and its end is then no crash.
  ExitStatus wait() {
    while (true) {
      const std::optional<ExitStatus> status = process_.wait_for(Seconds(0.05));
      stop_if_interrupted();
      if (status) return *status;
    }
  }

  WorkerConnection connection_;
  ChildProcess process_;
};

SweepRunner::SweepRunner(Sweep sweep, const std::string& executable) : sweep_(std::move(sweep)) {
  if (std::ranges::none_of(sweep_.backends, is_peer)) return;
  const std::vector<std::string> words = python_with_torch(executable, kRunWorker);
  worker_ = std::make_unique<PythonWorker>(words, connected_sockets());
  torch_version_ = worker_->load(sweep_);
}

SweepRunner::~SweepRunner() = default;

void SweepRunner::describe(records::Environment& environment) const {
  const measure::Protocol& protocol = sweep_.options.protocol;
  const records::Text pass = common_value(sweep_.cases, &records::Shape::pass);
  environment.torch = torch_version_;
  environment.attention = {.batch = common_value(sweep_.cases, &records::Shape::batch),
                           .heads = common_value(sweep_.cases, &records::Shape::heads),
                           .dim = common_value(sweep_.cases, &records::Shape::dim),
                           .dtype = common_value(sweep_.cases, &records::Shape::dtype),
                           .causal = common_value(sweep_.cases, &records::Shape::causal),
                           .dropout = 0,
                           .mode = pass == records::pass::kForward ? "inference_forward" : pass,
                           .warmup = protocol.warmup,
                           .repeats = protocol.repeats,
                           .intervals = protocol.intervals,
                           .seed = sweep_.inputs ? std::nullopt : records::Count(sweep_.options.seed)};
}

void SweepRunner::run(Recorder& recorder, const Progress& progress) {
  if (const std::unique_ptr<PythonWorker> worker = std::move(worker_)) {
    worker->run(recorder, progress);
  } else {
    run_sweep(sweep_, {}, [&](const Record& record) { recorder.add(record); }, progress);
  }
}

}  // namespace fullwarp::attn
