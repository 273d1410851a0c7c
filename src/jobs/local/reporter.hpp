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

/// The command supplies these, since nothing below it prints.
struct Listeners {
  /// `on_event` gets the start and end of each job, and `on_note` what the user should know.
  Progress on_event, on_note;
  std::function<void(const LiveView&)> on_tick;
};

/// Sends a batch's messages to the listeners, and its records to the results.
class Reporter {
 public:
  Reporter(Recorder& recorder, Listeners listeners)
      : recorder_(&recorder), listeners_(std::move(listeners)) {}

  [[nodiscard]] Recorder& recorder() const { return *recorder_; }
  [[nodiscard]] const Listeners& listeners() const { return listeners_; }

  /// Shows the finding at once, and records it. A repeated message is dropped.
  void note(const records::Finding& finding) {
    const std::string message = finding.message.value_or("");
    if (!said_.insert(message).second) return;
    listeners_.on_note(finding.remedy ? message + ". " + *finding.remedy : message);
    recorder_->add(finding);
  }

  /// Shows the message once, and does not record it.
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
