#include "verify/probes/probe_runner.hpp"

#include "base/record.hpp"
#include "base/run_records.hpp"
#include "base/supervisor.hpp"
#include "base/text.hpp"
#include "device/gpu/records.hpp"
#include "fullwarp/core/error.hpp"
#include "verify/probes/worker.hpp"
#include "verify/results/records.hpp"

namespace fullwarp::verify {
namespace {

/// Gives how the child failed, if it did.
std::optional<std::string> ask_worker(const ProbeRunner& runner, const std::vector<std::string>& requests,
                                      const std::function<void(const Record&)>& on_record) {
  Launch launch{.words = runner.program,
                .environment = runner.environment,
                .timeout = runner.limit,
                .output_renews_timeout = true};
  launch.words.emplace_back(kWorkerCommand);
  launch.words.insert(launch.words.end(), requests.begin(), requests.end());
  std::string pending;
  launch.on_output = [&](std::string_view bytes) {
    pending += bytes;
    for (std::size_t end = 0; (end = pending.find('\n')) != std::string::npos; pending.erase(0, end + 1)) {
      // NVIDIA's libraries print there too.
      if (pending.starts_with(R"({"kind":)"))
        on_record(Record::parse(std::string_view(pending).substr(0, end)));
    }
  };
  const Ending ending = Supervisor().run(launch);
  if (!ending.failure) return std::nullopt;
  const std::string last_line = last_lines(ending.error_tail, 1);
  return "the probes' process " + *ending.failure + (last_line.empty() ? "" : ": " + last_line);
}

records::Finding probe_error(const ProbeRequest& request, const std::string& why) {
  return {.id = finding_id(request.name, request.dtype),
          .status = records::status::kError,
          .message = why,
          .remedy = "Look for Xid messages in `dmesg`, and run it again.",
          .devices = request.device_names()};
}

}  // namespace

std::vector<records::Gpu> ProbeRunner::devices() const {
  std::vector<records::Gpu> gpus;
  std::string why_none = "the probes' process named no device";
  const auto failure = ask_worker(*this, {kListDevices}, [&](const Record& record) {
    if (record.kind() == records::Gpu::kKind) {
      gpus.push_back(record.as<records::Gpu>());
    } else {
      why_none = record.as<records::Finding>().message.value_or(why_none);
    }
  });
  if (failure || gpus.empty()) throw DeviceError(failure.value_or(why_none));
  return gpus;
}

void ProbeRunner::run(std::span<const ProbeRequest> requests,
                      const std::function<void(ProbeResult)>& on_answer, const Progress& progress) const {
  // A driver that hangs each child would otherwise cost a minute a probe.
  constexpr int kMostLosses = 3;
  const auto answer = [&](ProbeResult next) {
    requests = requests.subspan(1);
    on_answer(std::move(next));
  };
  const auto announce = [&] {
    if (!requests.empty())
      progress(finding_id(requests.front().name, requests.front().dtype) + " on " +
               join(requests.front().device_names(), ", "));
  };
  for (int losses = 0; !requests.empty() && losses < kMostLosses;) {
    std::vector<std::string> texts;
    for (const ProbeRequest& request : requests) texts.push_back(request.text());
    announce();
    bool stopped_by_itself = false;
    const auto failure = ask_worker(*this, texts, [&](const Record& record) {
      if (requests.empty()) return;
      if (record.kind() == records::Probe::kKind) {
        answer(record.as<records::Probe>());
      } else {
        const auto finding = record.as<records::Finding>();
        stopped_by_itself = finding.status == records::status::kError;
        answer(finding);
      }
      if (!stopped_by_itself) announce();
    });
    if (requests.empty() || stopped_by_itself) continue;
    answer(probe_error(requests.front(), failure.value_or("the probes' process ended without an answer")));
    ++losses;
  }
  while (!requests.empty()) answer(probe_error(requests.front(), "not tried, after three probes were lost"));
}

}  // namespace fullwarp::verify
