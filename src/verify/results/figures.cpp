#include "verify/results/results.hpp"

#include "base/text.hpp"
#include "verify/results/records.hpp"

namespace fullwarp::verify {

using namespace measure;

StoredFigure figure_of(const records::Probe& probe) {
  std::vector<std::string> words{probe.name, probe.dtype.value_or("")};
  words.insert(words.end(), probe.devices.begin(), probe.devices.end());
  std::erase(words, "");
  const bool is_time = probe.unit == "µs";
  StoredFigure figure = timed({join(words, " "), probe.unit, !is_time},
                              probe.data_ok == false ? std::nullopt : probe.value, probe.timing);
  if (probe.name == records::Probe::kMemoryBandwidth && figure.between_runs == between_runs::kGpu)
    figure.between_runs = between_runs::kGpuMemory;
  if (probe.method) figure.context["method"] = *probe.method;
  return figure;
}

std::vector<StoredFigure> stored_figures(const Run& run) {
  std::vector<StoredFigure> figures;
  for (const records::Probe& probe : run.all<records::Probe>()) {
    // Its value is how much memory was free to test, and no speed.
    if (probe.name == records::Probe::kMemoryPattern) continue;
    figures.push_back(figure_of(probe));
    if (probe.name == records::Probe::kSustainedLoad) treat_as_average(figures.back());
  }
  return figures;
}

}  // namespace fullwarp::verify
