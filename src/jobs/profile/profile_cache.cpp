#include "jobs/profile/profile_cache.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/failure.hpp"
#include "base/files.hpp"
#include "jobs/agent/shared/launch_cost.hpp"
#include "jobs/store/paths.hpp"

namespace fullwarp::jobs {
namespace {

constexpr std::array kCacheSteps{R"(
CREATE TABLE IF NOT EXISTS profiles (
  job TEXT, model TEXT, multiprocessors INTEGER,
  alone INTEGER, wall_s REAL, cpu_s REAL, host_bytes INTEGER, held_bytes INTEGER, phases BLOB,
  PRIMARY KEY (job, model, multiprocessors));
CREATE TABLE IF NOT EXISTS kernels (
  name TEXT, blocks INTEGER, threads INTEGER, registers INTEGER, shared_bytes INTEGER,
  model TEXT, multiprocessors INTEGER, waves REAL, launches INTEGER, total_s REAL,
  PRIMARY KEY (name, blocks, threads, registers, shared_bytes, model, multiprocessors)))",
                                 "ALTER TABLE profiles ADD COLUMN movable BLOB"};

// A phase is stored as doubles: its seconds, whether it is the set-up, and then these.
constexpr std::array kStoredRates{&Slice::kernel_s,    &Slice::copy_s,        &Slice::busy_s,
                                  &Slice::sm_s,        &Slice::wide_s,        &Slice::narrow_s,
                                  &Slice::wide_work_s, &Slice::narrow_work_s, &Slice::square_s2,
                                  &Slice::dispatch_s,  &Slice::launches,      &Slice::copies};
using StoredPhase = std::array<double, 2 + kStoredRates.size()>;
static_assert(std::endian::native == std::endian::little);

std::vector<StoredPhase> stored_phases(const Demand& demand) {
  std::vector<StoredPhase> stored;
  for (const DemandPhase& phase : demand.phases) {
    StoredPhase& numbers = stored.emplace_back(StoredPhase{phase.seconds, phase.is_setup ? 1.0 : 0.0});
    for (std::size_t i = 0; i < kStoredRates.size(); ++i) numbers.at(2 + i) = phase.rate.*kStoredRates.at(i);
  }
  return stored;
}

/// `Slice::movable_s` of each phase.
std::vector<double> stored_movable(const Demand& demand) {
  std::vector<double> stored;
  stored.reserve(demand.phases.size());
  for (const DemandPhase& phase : demand.phases) stored.push_back(phase.rate.movable_s);
  return stored;
}

/// Empty if the bytes are damaged. A profile from version 1 has no `movable`: its long, wide kernels are
/// taken to be.
std::optional<Demand> demand_from(std::string_view bytes, std::string_view movable, int multiprocessors) {
  if (bytes.empty() || bytes.size() % sizeof(StoredPhase) != 0) return std::nullopt;
  Demand demand{.multiprocessors = multiprocessors};
  for (; !bytes.empty(); bytes.remove_prefix(sizeof(StoredPhase))) {
    StoredPhase numbers{};
    std::memcpy(numbers.data(), bytes.data(), sizeof numbers);
    constexpr double kAbsurd = 1e12;
    if (numbers[0] == 0 || !std::ranges::all_of(numbers, [](double n) { return n >= 0 && n < kAbsurd; }))
      return std::nullopt;
    DemandPhase& phase =
        demand.phases.emplace_back(DemandPhase{.seconds = numbers[0], .is_setup = numbers[1] != 0});
    for (std::size_t i = 0; i < kStoredRates.size(); ++i) phase.rate.*kStoredRates.at(i) = numbers.at(2 + i);
    if (double movable_s = 0; movable.size() >= sizeof movable_s) {
      std::memcpy(&movable_s, movable.data(), sizeof movable_s);
      movable.remove_prefix(sizeof movable_s);
      if (movable_s > 0) phase.rate.movable_s = std::min(movable_s, phase.rate.wide_s);
    } else if (phase.rate.square_s2 >= kLongKernelSeconds * phase.rate.wide_s) {
      phase.rate.movable_s = phase.rate.wide_s;
    }
    demand.mean.seconds += phase.seconds;
  }
  for (const DemandPhase& phase : demand.phases)
    demand.mean.rate.add(phase.rate, phase.seconds / demand.mean.seconds);
  return demand;
}

constexpr std::string_view kProfileRows =
    "SELECT model, multiprocessors, alone, cpu_s, host_bytes, held_bytes, phases, movable, job FROM profiles";

void add_profile(const Statement& row, std::vector<JobProfile>& profiles) {
  if (std::optional<Demand> demand =
          demand_from(row.bytes(6), row.bytes(7), static_cast<int>(row.integer(1).value_or(0)))) {
    profiles.push_back({std::string(row.bytes(0)), row.integer(2) == 1, row.real(3), row.integer(4),
                        row.integer(5).value_or(0), std::move(*demand)});
  }
}

}  // namespace

ProfileCache::ProfileCache(bool is_stored, Progress warn) : warn_(std::move(warn)) {
  or_disable([&] {
    if (is_stored) {
      make_folder(cache_folder());
      read_other_hosts(cache_folder());
    }
    database_.emplace(is_stored ? own_database(cache_folder(), "profiles") : ":memory:", "", kCacheSteps);
    find_ = database_->prepare(std::string(kProfileRows) + " WHERE job = ?");
  });
}

/// It reads all their profiles at once, since each query takes a lock across the network.
void ProfileCache::read_other_hosts(const std::filesystem::path& folder) {
  constexpr std::size_t kMostHosts = 16;
  std::vector<std::filesystem::path> paths = other_databases(folder, "profiles");
  paths.resize(std::min(paths.size(), kMostHosts));
  for (const std::filesystem::path& path : paths) {
    // A damaged file is skipped: the host that owns it will warn.
    static_cast<void>(attempt([&] {
      const Database database(path);
      for (Statement row = database.prepare(kProfileRows); row.step();)
        add_profile(row, from_other_hosts_[std::string(row.bytes(8))]);
    }));
  }
}

void ProfileCache::or_disable(const std::function<void()>& work) {
  const std::optional<Failure> failure = attempt(work);
  if (!failure) return;
  find_.reset();
  database_.reset();
  warn_("going on without the profile cache: " + failure->reason);
}

std::vector<JobProfile> ProfileCache::find(const std::string& key) {
  std::vector<JobProfile> profiles;
  or_disable([&] {
    if (!find_) return;
    for (Statement& row = find_->with(key); row.step();) add_profile(row, profiles);
  });
  const auto others = from_other_hosts_.find(key);
  if (others == from_other_hosts_.end()) return profiles;
  for (const JobProfile& other : others->second) {
    const auto known = std::ranges::find_if(profiles, [&](const JobProfile& profile) {
      return profile.is_for(other.model, other.demand.multiprocessors);
    });
    if (known == profiles.end()) {
      profiles.push_back(other);
    } else if (other.alone && !known->alone) {
      *known = other;
    }
  }
  return profiles;
}

std::vector<KernelProfile> ProfileCache::kernel_profiles(const std::string& model, int multiprocessors) {
  flush();
  std::vector<KernelProfile> profiles;
  or_disable([&] {
    if (!database_) return;
    // Only the latest, since every steered process maps them all.
    Statement rows = database_->prepare(
        "SELECT name, blocks, threads, total_s / launches, waves FROM kernels "
        "WHERE model = ? AND multiprocessors = ? AND launches > 0 AND total_s > 0 ORDER BY rowid DESC LIMIT "
        "200000");
    for (rows.with(model, std::int64_t{multiprocessors}); rows.step();) {
      profiles.push_back({kernel_key(rows.bytes(0), rows.integer(1).value_or(0), rows.integer(2).value_or(0)),
                          rows.real(3), rows.real(4)});
    }
  });
  return profiles;
}

bool ProfileCache::put(const std::string& key, const JobProfile& profile, std::vector<KernelTotal> kernels) {
  if (!database_) return false;
  pending_profiles_.emplace_back(key, profile);
  pending_kernels_.push_back(
      {profile.model, profile.demand.multiprocessors, std::move(kernels), profile.alone});
  return true;
}

void ProfileCache::add_kernels(const std::string& model, int multiprocessors,
                               std::vector<KernelTotal> kernels) {
  if (!kernels.empty()) pending_kernels_.push_back({model, multiprocessors, std::move(kernels), false});
}

void ProfileCache::flush() {
  const auto profiles = std::exchange(pending_profiles_, {});
  const auto kernel_sets = std::exchange(pending_kernels_, {});
  or_disable([&] {
    if (!database_ || (profiles.empty() && kernel_sets.empty())) return;
    database_->execute("BEGIN IMMEDIATE");
    Statement put_profile = database_->prepare("REPLACE INTO profiles VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
    for (const auto& [key, profile] : profiles) {
      const std::vector<StoredPhase> phases = stored_phases(profile.demand);
      const std::vector<double> movable = stored_movable(profile.demand);
      put_profile
          .with(key, profile.model, std::int64_t{profile.demand.multiprocessors},
                std::int64_t{profile.alone ? 1 : 0}, profile.wall_s(), profile.cpu_s, profile.host_bytes,
                profile.held_bytes, std::as_bytes(std::span(phases)), std::as_bytes(std::span(movable)))
          .step();
    }
    for (const auto& [model, multiprocessors, kernels, replaces] : kernel_sets) {
      Statement put_kernel = database_->prepare(std::string(replaces ? "REPLACE" : "INSERT OR IGNORE") +
                                                " INTO kernels VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
      for (const KernelTotal& k : kernels) {
        put_kernel
            .with(k.name, k.blocks, k.threads, k.registers, k.shared_bytes, model, multiprocessors, k.waves,
                  k.launches, k.total_s)
            .step();
      }
    }
    database_->execute("COMMIT");
  });
}

}  // namespace fullwarp::jobs
