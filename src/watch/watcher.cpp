#include "watch/watcher.hpp"

#include <algorithm>
#include <chrono>

#include "base/calendar.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/failure_marks.hpp"
#include "device/gpu/shared_library.hpp"
#include "fullwarp/core/error.hpp"
#include "verify/failed_cards.hpp"
#include "verify/gather/kernel_log.hpp"
#include "verify/gather/platform.hpp"
#include "verify/gather/software.hpp"
#include "watch/idle_probes.hpp"

namespace fullwarp::watch {
namespace {

double unix_seconds() { return Seconds(std::chrono::system_clock::now().time_since_epoch()).count(); }

std::string utc_now() { return format_utc_now("%FT%TZ"); }

void append(verify::Findings& findings, verify::Findings more) {
  std::ranges::move(more, std::back_inserter(findings));
}

/// The Xids of a lost card have only its address. They keep its UUID, and only the fatal ones are still news.
void name_lost_cards(verify::Findings& findings, const verify::Baseline& baseline) {
  for (const records::BaselineGpu& past : baseline.gpus) {
    const std::vector address{verify::short_pci_address(past.gpu.pci_bus_id.value_or(""))};
    std::erase_if(findings, [&](const records::Finding& finding) {
      return finding.devices == address && finding.status == records::status::kWarn;
    });
    for (records::Finding& finding : findings) {
      if (finding.devices == address && past.gpu.uuid) finding.devices = {*past.gpu.uuid};
    }
  }
}

}  // namespace

Watcher::Watcher(History history, WatchOptions options)
    : history_(std::move(history)),
      options_(std::move(options)),
      sampler_(options_.program),
      tracker_(history_.findings),
      hook_tracker_(history_.state.told.value_or(verify::Findings())),
      probe_gaps_(history_.machine.gaps) {
  std::erase_if(probe_gaps_, [](const records::Finding& gap) {
    return gap.id == "gpu" || gap.status != records::status::kError;
  });
  history_.machine.platform.reset();
  if (!options_.probe_interval) {
    probe_gaps_.clear();
    history_.machine.probes.clear();
    history_.machine.software.clear();
  }
  if (std::exchange(history_.state.boot, gpu::boot_id()) == history_.state.boot) return;
  // A reboot is when cards move and drivers change, so it is worth a probe.
  history_.machine.xids.clear();
  history_.state.probed.clear();
}

bool Watcher::accept() {
  take_sample();
  if (history_.machine.gpus.empty()) return false;
  // A card that needs a reset still needs it.
  const verify::Findings findings = judge();
  std::erase_if(history_.machine.xids, [&](const records::Xid& xid) {
    return std::ranges::none_of(findings, [&](const records::Finding& finding) {
      return finding.status == records::status::kFail &&
             finding.id.ends_with("xid-" + std::to_string(xid.code));
    });
  });
  tracker_.accept();
  history_.baseline = {};
  history_.machine.probes.clear();
  probe_gaps_.clear();
  history_.state.probed.clear();
  history_.state.accepted_s = unix_seconds();
  return true;
}

void Watcher::update_xids(const Sample& sample) {
  std::vector<records::Xid>& xids = history_.machine.xids;
  const double now_s = unix_seconds();
  const double passed_s = std::max(0.0, now_s - std::exchange(history_.state.saved_s, now_s));
  for (records::Xid& xid : xids) xid.age_s = xid.age_s.value_or(0) + passed_s;
  for (const records::Xid& xid : sample.xids) verify::add_xid(xid, xids);
  // The driver tells only of those that come while we listen, and of none while we have let go of it.
  constexpr double kLogIntervalSeconds = 600;
  if (log_read_s_ && (!can_read_log_ || now_s - *log_read_s_ < kLogIntervalSeconds)) return;
  log_read_s_ = now_s;
  const std::optional<std::vector<records::Xid>> logged = verify::read_own_kernel_log();
  can_read_log_ = logged.has_value();
  const auto kind = [](const records::Xid& xid) {
    return std::tie(xid.code, xid.pci_address, xid.is_of_switch);
  };
  for (const records::Xid& xid : logged.value_or(std::vector<records::Xid>())) {
    const bool is_of_another_card =
        !sample.unselected_uuids.empty() &&
        std::ranges::count(history_.baseline.gpus, xid.pci_address, [](const records::BaselineGpu& past) {
          return verify::short_pci_address(past.gpu.pci_bus_id.value_or(""));
        }) == 0;
    if (is_of_another_card || now_s - xid.age_s.value_or(0) < history_.state.accepted_s) continue;
    const auto known = std::ranges::find(xids, kind(xid), kind);
    if (known == xids.end()) {
      xids.push_back(xid);
    } else if (xid.count >= known->count) {
      *known = xid;
    }
  }
}

void Watcher::take_sample() {
  Sample sample = sampler_.take();
  verify::Machine& machine = history_.machine;
  if (history_.baseline.gpus.empty() && sample.gpus.empty() && std::ranges::none_of(sample.gaps, is_problem))
    throw Unsupported(sample.gaps.at(0).message.value_or(""));
  const bool has_other_cards = sample.gpus.size() != machine.gpus.size();
  machine.environment.driver = sample.driver;
  machine.environment.started = utc_now();
  machine.gpus = sample.gpus;
  // Reading them takes a walk through /sys and /proc, and little of it changes before a reboot.
  if (!machine.platform || has_other_cards || machine.platform->nvswitches > 0)
    machine.platform = verify::read_platform(machine.gpus);
  machine.platform->unselected_uuids = sample.unselected_uuids;
  sample_gaps_ = sample.gaps;
  std::map<std::string, int> idle;
  for (const std::string& uuid : sample.idle_uuids) idle[uuid] = std::min(idle_samples_[uuid], 1000) + 1;
  idle_samples_ = std::move(idle);
  std::erase_if(machine.probes, [&](const records::Probe& probe) {
    return machine.gpu_of(probe) == nullptr && !machine.gpus.empty();
  });
  verify::Machine at_rest{machine.environment, machine.gpus};
  history_.baseline.add_cards(at_rest);
  update_xids(sample);
  machine.platform->sees_xids = sample.sees_xids || can_read_log_;
}

bool Watcher::is_due(const records::Gpu& card, bool is_final) const {
  // A sweep leaves short gaps between its jobs.
  constexpr int kIdleSamples = 3;
  const auto idle = idle_samples_.find(card.uuid.value_or(""));
  if (!options_.probe_interval || !gpu::kBuiltWithCuda || card.health.mig == true ||
      idle == idle_samples_.end() || (!is_final && idle->second < kIdleSamples))
    return false;
  const auto last = std::ranges::find(history_.state.probed, idle->first, &records::WatchState::Probed::uuid);
  // With some slack, so that a nightly `--once` never finds the last probe a moment too young.
  return last == history_.state.probed.end() ||
         std::abs(unix_seconds() - last->time_s) >= 0.98 * options_.probe_interval->count();
}

void Watcher::update_software() {
  verify::InstalledSoftware installed = verify::find_software(history_.machine.gpus);
  history_.machine.software = std::move(installed.software);
  std::erase_if(probe_gaps_, [](const records::Finding& gap) { return gap.devices.empty(); });
  append(probe_gaps_, std::move(installed.gaps));
  probe_environment_ = {{gpu::kLibraryFoldersVariable, join(installed.library_folders, ":")}};
}

bool Watcher::probe_due_cards(bool is_final) {
  verify::Machine& machine = history_.machine;
  std::vector<records::Gpu> due;
  std::ranges::copy_if(machine.gpus, std::back_inserter(due),
                       [&](const records::Gpu& card) { return is_due(card, is_final); });
  if (due.empty()) return false;
  update_software();
  for (const records::Gpu& card : due) {
    // A job may have started since the last look.
    take_sample();
    const std::string uuid = card.uuid.value_or("");
    if (!idle_samples_.contains(uuid)) continue;
    const bool is_host_idle = idle_samples_.size() == machine.gpus.size();
    const std::optional<CardProbes> result =
        probe_idle_card(card, {options_.program, probe_environment_}, options_.rules, is_host_idle);
    if (!result) {
      // Try again only after a good while.
      idle_samples_[uuid] = -20;
      continue;
    }
    const auto is_of_card = [&](const auto& record) { return record.devices == std::vector{uuid}; };
    std::erase_if(machine.probes, is_of_card);
    std::erase_if(probe_gaps_, is_of_card);
    append(probe_gaps_, result->gaps);
    for (const records::Probe& probe : result->probes)
      history_.baseline.add_probe(machine.probes.emplace_back(probe), machine, utc_now());
    std::erase_if(history_.state.probed,
                  [&](const records::WatchState::Probed& probed) { return probed.uuid == uuid; });
    history_.state.probed.push_back({uuid, unix_seconds()});
  }
  return true;
}

verify::Findings Watcher::judge() const {
  verify::Machine machine = history_.machine;
  machine.gaps = sample_gaps_;
  append(machine.gaps, probe_gaps_);
  if (machine.gpus.empty()) machine.probes.clear();
  verify::Findings findings = verify::judge(machine, options_.rules);
  name_lost_cards(findings, history_.baseline);
  // The link as it was in last night's probe must not hide the link as it is now.
  machine.probes.clear();
  append(findings, verify::compare_cards(machine, history_.baseline));
  for (const records::ProbeHistory& history : history_.baseline.probes)
    findings.push_back(verify::judge_history(history, history.devices));
  // Jobs are what the machine is for.
  std::erase_if(findings, [](const records::Finding& finding) { return finding.id == "other-processes"; });
  return findings;
}

records::Change Watcher::described(records::Change change) const {
  change.time = utc_now();
  change.host = history_.machine.environment.host;
  for (const records::BaselineGpu& past : history_.baseline.gpus) {
    if (change.finding.devices != std::vector{past.gpu.uuid.value_or("")}) continue;
    change.gpu = past.gpu.name;
    change.pci_bus_id = past.gpu.pci_bus_id;
  }
  return change;
}

bool Watcher::call_hook(const verify::Findings& findings, bool is_final) {
  if (!options_.hook) return false;
  records::WatchState& state = history_.state;
  if (state.accepted_s > std::exchange(state.told_s, unix_seconds()).value_or(0)) hook_tracker_.accept();
  const std::vector<records::Change> changes = hook_tracker_.update(findings, is_final);
  state.told = hook_tracker_.settled({});
  for (const records::Change& change : changes) options_.hook(described(change));
  return !changes.empty();
}

bool Watcher::check(bool is_final) {
  const std::size_t known_cards = history_.baseline.gpus.size();
  take_sample();
  const bool has_probed = probe_due_cards(is_final);
  const verify::Findings findings = judge();
  const std::vector<records::Change> changes = tracker_.update(findings, is_final);
  history_.findings = tracker_.settled(findings);
  const std::optional<Failure> failure =
      attempt([&] { verify::mark_failed_cards(history_.machine, history_.findings); });
  if (std::exchange(could_mark_, !failure) && failure)
    options_.notice("the queue cannot be told which cards have failed: " + failure->reason);
  const auto needs_a_reset = [](const records::Gpu& card) {
    return card.health.repair_pending == true || !gpu::read_failure_marks(card.uuid.value_or("")).empty();
  };
  const bool is_broken = !sample_gaps_.empty() || std::ranges::any_of(history_.machine.gpus, needs_a_reset);
  // Without the log, letting go would hide the other cards' Xids.
  if (is_broken && (can_read_log_ || history_.machine.gpus.size() < 2)) {
    sampler_.release();
    if (can_read_log_) log_read_s_.reset();
  }
  for (const records::Change& change : changes) {
    history_.add_change(described(change));
    options_.on_change(history_.changes.back());
  }
  return call_hook(findings, is_final) || has_probed || !changes.empty() ||
         history_.baseline.gpus.size() != known_cards;
}

}  // namespace fullwarp::watch
