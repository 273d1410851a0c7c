#include "compare/saved_figures.hpp"

#include <fmt/core.h>
#include <algorithm>
#include <initializer_list>
#include <set>

#include "base/text.hpp"
#include "device/gpu/records.hpp"
#include "measure/records.hpp"
#include "measure/timing.hpp"

namespace fullwarp::compare {

namespace {

void add_facts(const Record& record, const std::string& prefix, std::initializer_list<std::string_view> keys,
               Context& context) {
  for (const Record::Cell& cell : record.cells()) {
    if (!cell.text.empty() && std::ranges::find(keys, cell.key) != keys.end())
      context[prefix + cell.key] = cell.text;
  }
}

Context context_of(const Run& run) {
  Context context;
  int gpus = 0;
  for (std::size_t i = 0; i < run.records.size(); ++i) {
    const std::string& kind = run.records.kind_at(i);
    if (kind == records::Environment::kKind) {
      add_facts(run.records[i], "",
                {"fullwarp", "system", "cpu", "cpu_isa", "threads", "host_memory_MiB", "device", "gpu",
                 "capability", "driver", "cuda_runtime", "torch", "input", "seed"},
                context);
    } else if (kind == records::Software::kKind) {
      add_facts(run.records[i], run.records[i].as<records::Software>().name + " ", {"version"}, context);
    } else if (kind == records::Gpu::kKind) {
      add_facts(run.records[i], fmt::format("GPU {} ", gpus++),
                {"name", "uuid", "memory_MiB", "multiprocessors", "max_sm_clock_MHz", "power_limit_W",
                 "mig_instances", "ecc", "pcie_width", "pcie_max_generation"},
                context);
    }
  }
  return context;
}

std::vector<StoredFigure> figures_in(const report::Catalog& catalog, const Run& run) {
  std::vector<StoredFigure> figures;
  for (const report::Provider& provider : catalog.providers) {
    if (provider.figures != nullptr) std::ranges::move(provider.figures(run), std::back_inserter(figures));
  }
  const bool is_shared = std::ranges::any_of(figures, [](const StoredFigure& figure) {
    return figure.looks_for_other_programs && figure.is_disturbed();
  });
  for (StoredFigure& figure : figures) {
    if (is_shared && !figure.looks_for_other_programs)
      figure.warnings.emplace_back(records::warning::kShared);
  }
  return figures;
}

}  // namespace

std::vector<StoredFigure> figures_of(const report::Catalog& catalog, std::span<const Run> runs) {
  std::vector<StoredFigure> figures;
  std::set<std::string> taken;
  std::map<std::string, int> copies;
  for (const Run& run : runs) {
    const Context machine = context_of(run);
    for (StoredFigure& figure : figures_in(catalog, run)) {
      // `unique_name` alone would try every earlier number again.
      const int copy = ++copies[figure.name];
      figure.name = unique_name(copy == 1 ? figure.name : fmt::format("{} ({})", figure.name, copy), taken);
      figure.context.insert(machine.begin(), machine.end());
      figures.push_back(std::move(figure));
    }
  }
  return figures;
}

}  // namespace fullwarp::compare
