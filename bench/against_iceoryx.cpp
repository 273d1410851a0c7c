// A buffer is borrowed, sent to another process and answered, through link and through iceoryx 2.0 in turns.
// Both poll, both have their memory beforehand, and neither keeps a holder's writes from the others.
// Start iceoryx's daemon first: iox-roudi.
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <iceoryx_posh/popo/untyped_publisher.hpp>
#include <iceoryx_posh/popo/untyped_subscriber.hpp>
#include <iceoryx_posh/runtime/posh_runtime.hpp>
#include <vector>

#include "fullwarp/link/channel.hpp"

namespace {

namespace fl = fullwarp::link;

constexpr int kTurns = 15, kTrips = 20'000;
constexpr std::uint32_t kBytes = 4'000'000;

class LinkEnd {
 public:
  LinkEnd(const char* out, const char* in)
      : publisher_(out, {.initial_bytes = 10 * kBytes, .shared_writes = true}), reader_(in) {}

  void send(int value) {
    const std::array tensors{fl::NamedTensor{"x", publisher_.borrow(fullwarp::DType::uint8, {kBytes})}};
    std::memcpy(tensors[0].tensor.data, &value, sizeof value);
    publisher_.publish(tensors);
  }

  int receive() { return *static_cast<const int*>(reader_.receive().value_or(fl::Message{}).at("x").data); }

 private:
  fl::Publisher publisher_;
  fl::Reader reader_;
};

class IceoryxEnd {
 public:
  IceoryxEnd(const char* out, const char* in)
      : publisher_(service(out), {.historyCapacity = 1}), subscriber_(service(in), {.historyRequest = 1}) {}

  void send(int value) {
    void* buffer = publisher_.loan(kBytes).value();
    std::memcpy(buffer, &value, sizeof value);
    publisher_.publish(buffer);
  }

  int receive() {
    while (true) {
      const auto taken = subscriber_.take();
      if (taken.has_error()) continue;
      const int value = *static_cast<const int*>(taken.value());
      subscriber_.release(taken.value());
      return value;
    }
  }

 private:
  static iox::capro::ServiceDescription service(const char* name) {
    return {"fullwarp", "bench", {iox::cxx::TruncateToCapacity, name}};
  }

  iox::popo::UntypedPublisher publisher_;
  iox::popo::UntypedSubscriber subscriber_;
};

/// The least that any library could do: a value in a buffer, and a count that says so.
class BareEnd {
 public:
  struct Memory {
    alignas(128) std::atomic<int> count;
    alignas(128) int value;
  };

  BareEnd(Memory& out, Memory& in) : out_(&out), in_(&in) {}

  void send(int value) {
    out_->value = value;
    out_->count.store(++sent_, std::memory_order_release);
  }

  int receive() {
    for (++received_; in_->count.load(std::memory_order_acquire) != received_;) {
    }
    return in_->value;
  }

 private:
  Memory *out_, *in_;
  int sent_ = 0, received_ = 0;
};

/// Nanoseconds for one way.
template <class End>
double turn(End& end, bool serves) {
  const auto start = std::chrono::steady_clock::now();
  for (int trip = 0; trip < kTrips; ++trip) {
    end.send(serves ? end.receive() : trip);
    if (!serves && end.receive() != trip) std::abort();
  }
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() /
         (2 * kTrips);
}

}  // namespace

int main() {
  auto* memory = static_cast<BareEnd::Memory*>(::mmap(
      nullptr, 2 * sizeof(BareEnd::Memory), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  const bool serves = ::fork() == 0;
  BareEnd bare(memory[serves ? 1 : 0], memory[serves ? 0 : 1]);
  const char* out = serves ? "pong" : "ping";
  const char* in = serves ? "ping" : "pong";
  iox::runtime::PoshRuntime::initRuntime({iox::cxx::TruncateToCapacity, out});
  IceoryxEnd theirs(out, in);
  LinkEnd ours(out, in);
  std::array<std::vector<double>, 3> times;
  for (int i = 0; i < kTurns; ++i) {
    times[0].push_back(turn(ours, serves));
    times[1].push_back(turn(theirs, serves));
    times[2].push_back(turn(bare, serves));
  }
  if (serves) return 0;
  ::wait(nullptr);
  for (std::vector<double>& side : times) std::ranges::sort(side);
  fmt::print("one way: link {:.0f} ns, iceoryx {:.0f} ns: {:.2f}×. Bare shared memory: {:.0f} ns\n",
             times[0][kTurns / 2], times[1][kTurns / 2], times[1][kTurns / 2] / times[0][kTurns / 2],
             times[2][kTurns / 2]);
}
