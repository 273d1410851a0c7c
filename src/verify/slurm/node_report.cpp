#include "verify/slurm/node_report.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/completeness.hpp"
#include "base/failure.hpp"
#include "device/gpu/records.hpp"
#include "measure/records.hpp"
#include "report/results_file.hpp"
#include "verify/results/results.hpp"

namespace fullwarp::verify {
namespace {

namespace status = records::status;

records::Number least(const std::vector<records::Probe>& probes, std::string_view name,
                      const records::Text& dtype = {}) {
  records::Number lowest;
  for (const records::Probe& probe : probes) {
    if (probe.name == name && (!dtype || probe.dtype == dtype) && probe.value &&
        (!lowest || probe.value < lowest))
      lowest = probe.value;
  }
  return lowest;
}

void describe(const NodeFacts& facts, records::Node& node) {
  node.driver = facts.driver;
  node.gpus = std::ssize(facts.gpus);
  if (facts.gpus.empty()) {
    node.reason = "it has no GPU, so only the host was checked";
    return;
  }
  node.gpu = facts.gpus.front().name;
  node.memory_gb_per_s = least(facts.probes, records::Probe::kMemoryBandwidth);
  node.fp16_tflops = least(facts.probes, records::Probe::kMatrixRate, "fp16");
  node.host_to_device_gb_per_s = least(facts.probes, records::Probe::kToDevicePinned);
  if (facts.probes.empty()) node.reason = "no probe ran";
}

void conclude(NodeReport& report) {
  records::Node& node = report.node;
  if (!node.status.empty()) return;
  node.warnings = std::ranges::count(report.findings, status::kWarn, &records::Finding::status);
  node.failures = std::ranges::count_if(report.findings, [](const records::Finding& finding) {
    return finding.status == status::kFail || finding.status == status::kError;
  });
  node.status = node.reason ? status::kSkip : status::kPass;
  if (node.warnings > 0) node.status = status::kWarn;
  if (node.failures > 0) node.status = status::kFail;
}

}  // namespace

NodeReport read_node(const std::string& name, const std::filesystem::path& results, int granted_gpus,
                     const std::string& why_not) {
  NodeReport report{{name}, {name}};
  Run run;
  if (!attempt([&] { run = report::read_results({{results_provider()}}, results).runs.front(); }))
    report.node.results = results;
  // They are written once every probe has run.
  const std::vector<records::Finding> findings = run.all<records::Finding>();
  if (findings.empty()) {
    report.node.status = status::kError;
    report.node.reason = "not verified: " + why_not;
    return report;
  }
  report.facts = {name, run.all<records::Environment>().front().driver, run.all<records::Gpu>(),
                  run.all<records::Probe>()};
  describe(report.facts, report.node);
  if (why_incomplete(run)) {
    report.node.status = status::kError;
    report.node.reason = "not verified to the end: " + why_not;
  }
  for (records::Finding finding : findings) {
    if (finding.status == status::kPass || (finding.status == status::kSkip && finding.id != "probes"))
      continue;
    if (finding.status == status::kSkip && !report.node.reason) report.node.reason = "not every probe ran";
    finding.devices = on_node(name, finding.devices);
    report.findings.push_back(std::move(finding));
  }
  if (std::ssize(report.facts.gpus) < granted_gpus) {
    report.findings.push_back(
        {.id = "gpu-count",
         .status = status::kFail,
         .message = fmt::format("Slurm gave {} GPUs, but the driver shows {}.", granted_gpus,
                                report.facts.gpus.size()),
         .remedy = "Look for Xid errors in the node's kernel log, and set gres.conf beside `nvidia-smi -L`.",
         .measured = static_cast<double>(report.facts.gpus.size()),
         .expected = static_cast<double>(granted_gpus),
         .devices = {name}});
  }
  report.claims = run.all<records::Claim>();
  for (records::Claim& claim : report.claims) claim.advice = fmt::format("{}: {}", name, claim.advice);
  return report;
}

void record_fleet(std::vector<NodeReport> reports, Recorder& recorder) {
  std::vector<NodeFacts> facts;
  facts.reserve(reports.size());
  for (const NodeReport& report : reports) facts.push_back(report.facts);
  for (Outlier& outlier : find_outliers(facts)) {
    NodeReport& report =
        *std::ranges::find(reports, outlier.node, [](const NodeReport& one) { return one.node.name; });
    if (std::ranges::count(report.node.outliers, outlier.aspect) == 0)
      report.node.outliers.push_back(outlier.aspect);
    report.findings.push_back(std::move(outlier.finding));
  }
  for (NodeReport& report : reports) {
    conclude(report);
    recorder.add(report.node);
  }
  for (const NodeReport& report : reports) {
    for (const records::Finding& finding : report.findings) recorder.add(finding);
    for (const records::Claim& claim : report.claims) recorder.add(claim);
  }
}

}  // namespace fullwarp::verify
