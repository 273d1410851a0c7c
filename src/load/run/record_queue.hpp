#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <vector>

#include "load/results/records.hpp"

namespace fullwarp::load {

/// Carries records from the sending thread to the one that writes them, so that no disk or pipe can delay
/// a request. Its memory is bounded: when it is full, the sender does wait, and says so.
class RecordQueue {
 public:
  struct Contents {
    std::vector<records::Request> requests;
    std::vector<records::Second> seconds;
  };

  explicit RecordQueue(bool wants_requests) : wants_requests_(wants_requests) {}

  [[nodiscard]] bool wants_requests() const { return wants_requests_; }
  void put(records::Request request);
  void put(records::Second second);
  /// For the sending thread alone.
  [[nodiscard]] bool made_sender_wait() const { return made_sender_wait_; }

  /// Replaces `batch` with all that has come since the last call.
  void take(Contents& batch);
  /// After this, `put` never waits for room.
  void abandon();

 private:
  bool wants_requests_, made_sender_wait_ = false, is_abandoned_ = false;
  std::mutex mutex_;
  std::condition_variable has_room_;
  Contents batch_;
};

/// As `Record::of(request).line()` and a newline, without building the record.
void append_line(const records::Request& request, std::string& lines);

}  // namespace fullwarp::load
