#include "jobs/agent/shared/board.hpp"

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
constexpr std::int64_t kAppetiteNs = 100'000'000;

struct alignas(64) Seat {
  std::atomic<bool> is_latency;
  std::atomic<double> chain_s, appetite;
  std::atomic<std::int64_t> alive_until_ns, appetite_until_ns;
};
static_assert(std::atomic<double>::is_always_lock_free);

[[noreturn]] void refuse_board(const char* step) {
  throw Error(fmt::format("cannot {} the board: {}", step, std::strerror(errno)));
}

}  // namespace

/// The book follows it.
struct Board::Layout {
  /// Tells this board from what a later process with the runner's id has under the same descriptor.
  std::uint64_t nonce;
  std::atomic<std::int64_t> company_until_ns;
  std::atomic<int> seats_used;
  std::array<Seat, kSeats> seats;
};

Board::Board(std::vector<KernelProfile> book)
    : file_(::memfd_create("fullwarp-board", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  const std::size_t bytes = sizeof(Layout) + book.size() * sizeof(KernelProfile);
  // Sealed, so that no job can shrink it under another's mapping.
  if (::ftruncate(file_.get(), static_cast<off_t>(bytes)) != 0 ||
      ::fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    refuse_board("make");
  map(bytes);
  std::random_device entropy;
  layout_->nonce = std::uniform_int_distribution<std::uint64_t>()(entropy);
  std::ranges::stable_sort(book, {}, &KernelProfile::key);
  std::ranges::copy(book, reinterpret_cast<KernelProfile*>(layout_ + 1));
}

Board::Board(const std::string& address) {
  const std::string path = address.substr(0, address.find(' '));
  struct stat status{};
  // Opening anything but a plain file could block, or disturb it.
  const bool is_plain = ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
  const Descriptor file(is_plain ? ::open(path.c_str(), O_RDWR | O_CLOEXEC) : -1);
  std::uint64_t nonce = 0;
  if (::pread(file.get(), &nonce, sizeof nonce, 0) != sizeof nonce ||
      address != fmt::format("{} {}", path, nonce))
    throw Error("the runner has ended, or this process cannot see it in /proc");
  file_ = Descriptor(::fcntl(file.get(), F_DUPFD_CLOEXEC, 0));
  map(static_cast<std::size_t>(status.st_size));
  file_ = {};
}

void Board::map(std::size_t bytes) {
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (memory == MAP_FAILED) refuse_board("map");
  layout_ = static_cast<Layout*>(memory);
  bytes_ = bytes;
}

Board::~Board() { ::munmap(layout_, bytes_); }

std::string Board::address() const {
  return fmt::format("/proc/{}/fd/{} {}", ::getpid(), file_.get(), layout_->nonce);
}

std::span<const KernelProfile> Board::book() const {
  return {reinterpret_cast<const KernelProfile*>(layout_ + 1),
          (bytes_ - sizeof(Layout)) / sizeof(KernelProfile)};
}

void Board::seat_job(int seat, bool is_latency) {
  vacate(seat);
  set_chain(seat, 0);
  layout_->seats.at(seat).is_latency = is_latency;
  layout_->seats_used = std::max(layout_->seats_used.load(), seat + 1);
}

void Board::set_chain(int seat, double seconds) { layout_->seats.at(seat).chain_s.store(seconds, kRelaxed); }

void Board::vacate(int seat) {
  layout_->seats.at(seat).alive_until_ns = 0;
  layout_->seats.at(seat).appetite_until_ns = 0;
}

void Board::expect_company(std::int64_t now_ns) {
  layout_->company_until_ns.store(now_ns + kAliveNs, kRelaxed);
}

bool Board::expects_company(std::int64_t now_ns) const {
  return layout_->company_until_ns.load(kRelaxed) > now_ns;
}

void Board::say_alive(int seat, std::int64_t now_ns) {
  layout_->seats.at(seat).alive_until_ns.store(now_ns + kAliveNs, kRelaxed);
}

void Board::say_appetite(int seat, double appetite, std::int64_t now_ns) {
  layout_->seats.at(seat).appetite.store(appetite, kRelaxed);
  layout_->seats.at(seat).appetite_until_ns.store(now_ns + kAppetiteNs, kRelaxed);
  say_alive(seat, now_ns);
}

Claim Board::claim_at(int seat, std::int64_t now_ns) const {
  const Seat& taken = layout_->seats.at(seat);
  return {taken.is_latency.load(kRelaxed),
          taken.appetite_until_ns.load(kRelaxed) > now_ns ? taken.appetite.load(kRelaxed) : 0,
          taken.chain_s.load(kRelaxed)};
}

void Board::read_neighbours(int own_seat, std::int64_t now_ns, std::vector<Claim>& claims) const {
  claims.clear();
  const int used = std::min(kSeats, layout_->seats_used.load(kRelaxed));
  for (int seat = 0; seat < used; ++seat) {
    if (seat != own_seat && layout_->seats.at(seat).alive_until_ns.load(kRelaxed) > now_ns)
      claims.push_back(claim_at(seat, now_ns));
  }
}

}  // namespace fullwarp::jobs
