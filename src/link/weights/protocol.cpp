#include "link/weights/protocol.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "base/calendar.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "fullwarp/link/weights.hpp"
#include "link/memory_files.hpp"
#include "link/wire/cursor.hpp"

namespace fullwarp::link {
namespace {

constexpr std::string_view kManifestPrefix = "fullwarp-weights ";

/// Zero if there is none.
int sharer_of(const std::string& name) {
  int pid = 0;
  // Anyone can bind such a name, and it is then not ours.
  static_cast<void>(attempt([&] { pid = peer_of(kWeightsSockets.connect(name)).pid; }));
  return pid;
}

}  // namespace

std::optional<WeightsAnswer> ask_sharer(std::string_view name, WeightsRequest::Purpose purpose,
                                        Deadline deadline, const OnWait& on_wait) {
  const CloseOnForkDescriptor socket = kWeightsSockets.connect(name);
  if (!socket.is_open() || send_packet(socket, bytes_of(WeightsRequest{.purpose = purpose})) != 0)
    return std::nullopt;
  // Even with no time to wait, a sharer that is there gets the time to answer.
  for (deadline = std::max(deadline, Clock::now() + std::chrono::seconds(2)); Clock::now() < deadline;) {
    WeightsReply reply;
    ReceivedPacket received = receive_packet(socket, writable_bytes_of(reply), std::chrono::milliseconds(50));
    if (received.kind == ReceivedPacket::Kind::hung_up) return std::nullopt;
    if (received.kind == ReceivedPacket::Kind::nothing_yet) {
      if (on_wait) on_wait();
      continue;
    }
    if (reply.version != kWeightsVersion)
      throw Unsupported(
          fmt::format("another release of fullwarp shares {}. Use one release for both", quote(name)));
    if (!received.has_expected_size ||
        received.descriptors.size() != (purpose == WeightsRequest::kAttach ? 2 : 1))
      refuse_malformed(fmt::format("the sharer of {} sent a reply that is not valid", quote(name)));
    return WeightsAnswer{reply, std::move(received.descriptors)};
  }
  throw TimedOut(fmt::format("process {} shares {}, but does not answer. It may be stopped",
                             peer_of(socket).pid, quote(name)));
}

std::string manifest_file_name(std::string_view name, std::size_t bytes, const std::string& gpu_uuid) {
  return fmt::format("{}{} {:020} {} {} {} {}", kManifestPrefix, name,
                     Clock::now().time_since_epoch().count(), format_utc_now("%FT%TZ"), ::getpid(), bytes,
                     gpu_uuid);
}

std::vector<WeightsStatus> list_weights() {
  std::map<std::string, std::vector<int>> holders;
  for (const OpenMemoryFile& file : find_memory_files(kManifestPrefix)) {
    if (std::vector<int>& pids = holders[file.label]; pids.empty() || pids.back() != file.pid)
      pids.push_back(file.pid);
  }
  std::vector<WeightsStatus> versions;
  for (const auto& [label, pids] : holders) {
    WeightsStatus status{.worker_pids = pids};
    std::string order;
    int pid = 0;
    std::istringstream(label) >> status.name >> order >> status.shared >> pid >> status.bytes >>
        status.gpu_uuid;
    if (pid != 0 && pid == sharer_of(status.name)) status.sharer_pid = pid;
    versions.push_back(std::move(status));
  }
  // A sharer may still be attached to its own earlier version.
  for (auto version = versions.begin(); version != versions.end(); ++version) {
    const bool is_replaced = std::any_of(version + 1, versions.end(), [&](const WeightsStatus& later) {
      return later.name == version->name && later.sharer_pid;
    });
    if (is_replaced) version->sharer_pid.reset();
    std::erase(version->worker_pids, version->sharer_pid.value_or(0));
  }
  return versions;
}

}  // namespace fullwarp::link
