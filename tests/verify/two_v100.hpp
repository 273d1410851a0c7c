#pragma once

#include <algorithm>
#include <string>

#include "base/run_records.hpp"
#include "device/gpu/records.hpp"
#include "measure/records.hpp"
#include "report/results_file.hpp"
#include "support/catalog.hpp"
#include "support/expect.hpp"
#include "verify/checks/checks.hpp"
#include "verify/gather/stored.hpp"
#include "verify/made_up.hpp"
#include "verify/results/records.hpp"

namespace fullwarp::verify {

/// A healthy machine that never existed. Each test spoils one thing.
class TwoV100 : public testing::Test {
 protected:
  /// The first with that id.
  [[nodiscard]] records::Finding finding(const std::string& id) const {
    const Findings all = judge(machine, rules);
    const auto found = std::ranges::find(all, id, &records::Finding::id);
    return found == all.end() ? records::Finding{.status = "(none)"} : *found;
  }

  /// "fail: the message"
  [[nodiscard]] std::string said(const std::string& id) const {
    return finding(id).status + ": " + finding(id).message.value_or("");
  }

  records::Software& install(const std::string& name, const std::string& version,
                             std::vector<std::string> architectures = {}) {
    std::erase_if(machine.software, [&](const records::Software& one) { return one.name == name; });
    return machine.software.emplace_back(name, version, std::move(architectures));
  }

  records::Probe& probe(const std::string& name) {
    return *std::ranges::find(machine.probes, name, &records::Probe::name);
  }
  records::Health& health() { return machine.gpus.front().health; }

  Rules rules = Rules::load();
  Machine machine = machine_of(report::parse_results(catalog(), two_v100_results(), "").runs.front());
};

using testing::StartsWith;

}  // namespace fullwarp::verify
