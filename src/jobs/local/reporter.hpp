#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "base/progress.hpp"
#include "base/run.hpp"
#include "base/run_records.hpp"

namespace fullwarp::jobs {

/// A batch at one moment.
struct LiveView {
  struct Row {
    std::string name, place, state;
    double elapsed_s = 0;
    std::optional<double> expected_s;
    std::optional<std::size_t> memory_bytes;
  };

  std::vector<Row> running;
  std::size_t ended = 0, total = 0;
  double elapsed_s = 0;
};

/// Parts never print: the command line gives these.
struct Listeners {
  /// A job has started or ended; and something that the user should know.
  Progress on_event, on_note;
  std::function<void(const LiveView&)> on_tick;
};

/// Where all that a batch has to say goes.
class Reporter {
 public:
  Reporter(Recorder& recorder, Listeners listeners)
      : recorder_(&recorder), listeners_(std::move(listeners)) {}

  [[nodiscard]] Recorder& recorder() const { return *recorder_; }
  [[nodiscard]] const Listeners& listeners() const { return listeners_; }

  /// Told at once, and kept with the results. The same words are said only once.
  void note(const records::Finding& finding) {
    const std::string message = finding.message.value_or("");
    if (!said_.insert(message).second) return;
    listeners_.on_note(finding.remedy ? message + ". " + *finding.remedy : message);
    recorder_->add(finding);
  }

  /// Said once, and not kept.
  void mention(const std::string& message) {
    if (said_.insert(message).second) listeners_.on_note(message);
  }

  void warn(const std::string& id, const std::string& message, const records::Text& remedy = {}) {
    note({.id = id, .status = records::status::kWarn, .message = message, .remedy = remedy});
  }

 private:
  Recorder* recorder_;
  Listeners listeners_;
  std::set<std::string> said_;
};

}  // namespace fullwarp::jobs
