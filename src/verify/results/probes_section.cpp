#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/names.hpp"
#include "base/text.hpp"
#include "report/cells.hpp"
#include "report/timing_notes.hpp"
#include "verify/results/records.hpp"
#include "verify/results/results.hpp"

namespace fullwarp::verify {

using namespace report;

namespace {

using records::Probe;

constexpr auto kProbeLabels = std::to_array<Named<std::string_view>>({
    {"memory bandwidth", Probe::kMemoryBandwidth},
    {"copy to the GPU, pinned memory", Probe::kToDevicePinned},
    {"copy to the GPU, ordinary memory", Probe::kToDevicePageable},
    {"copy from the GPU, pinned memory", Probe::kToHostPinned},
    {"copy from the GPU, ordinary memory", Probe::kToHostPageable},
    {"kernel launch", Probe::kLaunchLatency},
    {"kernel launch in a CUDA graph", Probe::kGraphLatency},
    {"matrix multiply", Probe::kMatrixRate},
    {"matrix multiply of zeros", Probe::kMatrixRateOnZeros},
    {"copy between GPUs", Probe::kPeerBandwidth},
    {"copy between GPUs, through the host", Probe::kStagedPeerBandwidth},
    {"memory tested", Probe::kMemoryPattern},
    {"sustained matrix multiply", Probe::kSustainedLoad},
});

std::string label_of(const Probe& probe) {
  const std::string label = name_in(kProbeLabels, probe.name);
  return (label.empty() ? probe.name : label) + (probe.dtype ? ", " + *probe.dtype : "");
}

std::string value_of(const Probe& probe) { return figure_cell(probe.value, " " + probe.unit.value_or("")); }

}  // namespace

Section probes_section(const Run& run, Detail detail) {
  const auto probes = run.all<Probe>();
  Table table{
      .columns = {{"test", kLeft}, {"result"}, {"uncertainty"}, {"% of theoretical"}, {"method", kLeft}}};
  Chart chart{.title = "Measured speed", .unit = "% of the theoretical peak", .series = {{"measured"}}};
  std::vector<LabelledTiming> timings;
  for (const Probe& probe : probes) {
    // The survey's screen has room only for what limits most programs.
    const bool is_main = probe.name == Probe::kMemoryBandwidth ||
                         (probe.name == Probe::kMatrixRate && probe.dtype != "tf32" && probe.dtype != "int8");
    if (detail == Detail::summary && !is_main) continue;
    std::string label = label_of(probe);
    if (probe.devices != probes.front().devices || probes.back().devices != probes.front().devices)
      label += " on " + join(probe.devices, ", ");
    table.rows.push_back({label, value_of(probe), uncertainty_cell(probe.timing),
                          percent_cell(probe.value, probe.peak), probe.method.value_or("")});
    timings.push_back({label, &probe.timing});
    if (!probe.value || !probe.peak || *probe.peak <= 0) continue;
    chart.labels.push_back(label);
    chart.series.front().values.emplace_back(100 * *probe.value / *probe.peak);
  }
  Section section{.title = "Hardware speed", .charts = {chart}};
  section.add_table(std::move(table));
  add_timing_notes(timings, detail, section);
  return section;
}

std::vector<std::string> probes_verdict(const Run& run) {
  const auto probes = run.all<Probe>();
  const auto slowest = [&](std::string_view name, const records::Text& dtype) {
    const Probe* found = nullptr;
    for (const Probe& probe : probes) {
      if (probe.name != name || (dtype && probe.dtype != dtype) || !probe.value || probe.data_ok == false)
        continue;
      if (found == nullptr || probe.value < found->value) found = &probe;
    }
    return found;
  };
  const Probe* matrix = nullptr;
  for (const char* dtype : {"fp32", "bf16", "fp16"}) {
    if (const Probe* found = slowest(Probe::kMatrixRate, dtype)) matrix = found;
  }
  std::vector<std::string> parts;
  if (const Probe* memory = slowest(Probe::kMemoryBandwidth, {}))
    parts.push_back(fmt::format("{} of memory bandwidth", value_of(*memory)));
  if (matrix != nullptr)
    parts.push_back(fmt::format("{} in {} matrix multiplies", value_of(*matrix), matrix->dtype.value_or("")));
  if (parts.empty()) return {};
  const bool has_several = std::ranges::count(probes, Probe::kMemoryBandwidth, &Probe::name) > 1;
  const bool all_have_values = std::ranges::all_of(probes, [](const Probe& probe) {
    return (probe.name != Probe::kMemoryBandwidth && probe.name != Probe::kMatrixRate) ||
           (probe.value && probe.data_ok != false);
  });
  const char* several =
      all_have_values ? "Each GPU delivers at least" : "The GPUs whose tests worked deliver at least";
  return {fmt::format("{} {}.", has_several ? several : "The device delivers", join(parts, ", and "))};
}

}  // namespace fullwarp::verify
