#include "jobs/agent/shared/steering_table.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <random>

#include "fullwarp/core/error.hpp"

namespace fullwarp::jobs {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr std::int64_t kAliveNs = 1'000'000'000;
// Longer than most kernels, since a job that is stuck behind one launches nothing meanwhile.
constexpr std::int64_t kRequestNs = 100'000'000;

struct alignas(64) SteeringSlot {
  std::atomic<bool> is_latency;
  std::atomic<double> time_left_s, requested_share;
  std::atomic<std::int64_t> alive_until_ns, request_until_ns;
};
static_assert(std::atomic<double>::is_always_lock_free);

[[noreturn]] void refuse_table(const char* step) {
  throw Error(fmt::format("cannot {} the steering table: {}", step, std::strerror(errno)));
}

}  // namespace

/// The kernels' profiles follow it.
struct SteeringTable::TableMemory {
  /// Tells this table from what a later process with the runner's id has under the same descriptor.
  std::uint64_t nonce;
  std::atomic<std::int64_t> neighbours_until_ns;
  std::atomic<int> slots_used;
  std::array<SteeringSlot, kSlots> slots;
};

SteeringTable::SteeringTable(std::vector<KernelProfile> profiles)
    : file_(::memfd_create("fullwarp-steering", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  const std::size_t bytes = sizeof(TableMemory) + profiles.size() * sizeof(KernelProfile);
  // Sealed, so that no job can shrink it under another's mapping.
  if (::ftruncate(file_.get(), static_cast<off_t>(bytes)) != 0 ||
      ::fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    refuse_table("make");
  map(file_, bytes);
  std::random_device entropy;
  memory_->nonce = std::uniform_int_distribution<std::uint64_t>()(entropy);
  std::ranges::stable_sort(profiles, {}, &KernelProfile::key);
  std::ranges::copy(profiles, reinterpret_cast<KernelProfile*>(memory_ + 1));
}

SteeringTable::SteeringTable(const std::string& address) {
  const std::string path = address.substr(0, address.find(' '));
  struct stat status{};
  // Opening anything but a plain file could block, or disturb it.
  const bool is_plain = ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
  const Descriptor file(is_plain ? ::open(path.c_str(), O_RDWR | O_CLOEXEC) : -1);
  std::uint64_t nonce = 0;
  if (::pread(file.get(), &nonce, sizeof nonce, 0) != sizeof nonce ||
      address != fmt::format("{} {}", path, nonce))
    throw Error("the runner has ended, or this process cannot see it in /proc");
  map(file, static_cast<std::size_t>(status.st_size));
}

void SteeringTable::map(const Descriptor& file, std::size_t bytes) {
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) refuse_table("map");
  memory_ = static_cast<TableMemory*>(memory);
  bytes_ = bytes;
}

SteeringTable::~SteeringTable() { ::munmap(memory_, bytes_); }

std::string SteeringTable::address() const {
  return fmt::format("/proc/{}/fd/{} {}", ::getpid(), file_.get(), memory_->nonce);
}

std::span<const KernelProfile> SteeringTable::profiles() const {
  return {reinterpret_cast<const KernelProfile*>(memory_ + 1),
          (bytes_ - sizeof(TableMemory)) / sizeof(KernelProfile)};
}

void SteeringTable::assign_slot(int slot, bool is_latency) {
  release_slot(slot);
  set_time_left(slot, 0);
  memory_->slots.at(slot).is_latency = is_latency;
  memory_->slots_used = std::max(memory_->slots_used.load(), slot + 1);
}

void SteeringTable::set_time_left(int slot, double seconds) {
  memory_->slots.at(slot).time_left_s.store(seconds, kRelaxed);
}

void SteeringTable::release_slot(int slot) {
  memory_->slots.at(slot).alive_until_ns = 0;
  memory_->slots.at(slot).request_until_ns = 0;
}

void SteeringTable::expect_neighbours(std::int64_t now_ns) {
  memory_->neighbours_until_ns.store(now_ns + kAliveNs, kRelaxed);
}

bool SteeringTable::expects_neighbours(std::int64_t now_ns) const {
  return memory_->neighbours_until_ns.load(kRelaxed) > now_ns;
}

void SteeringTable::mark_alive(int slot, std::int64_t now_ns) {
  memory_->slots.at(slot).alive_until_ns.store(now_ns + kAliveNs, kRelaxed);
}

void SteeringTable::post_request(int slot, double requested_share, std::int64_t now_ns) {
  memory_->slots.at(slot).requested_share.store(requested_share, kRelaxed);
  memory_->slots.at(slot).request_until_ns.store(now_ns + kRequestNs, kRelaxed);
  mark_alive(slot, now_ns);
}

ShareRequest SteeringTable::request_at(int slot, std::int64_t now_ns) const {
  const SteeringSlot& taken = memory_->slots.at(slot);
  return {taken.is_latency.load(kRelaxed),
          taken.request_until_ns.load(kRelaxed) > now_ns ? taken.requested_share.load(kRelaxed) : 0,
          taken.time_left_s.load(kRelaxed)};
}

void SteeringTable::read_neighbours(int own_slot, std::int64_t now_ns,
                                    std::vector<ShareRequest>& requests) const {
  requests.clear();
  const int used = std::min(kSlots, memory_->slots_used.load(kRelaxed));
  for (int slot = 0; slot < used; ++slot) {
    if (slot != own_slot && memory_->slots.at(slot).alive_until_ns.load(kRelaxed) > now_ns)
      requests.push_back(request_at(slot, now_ns));
  }
}

}  // namespace fullwarp::jobs
