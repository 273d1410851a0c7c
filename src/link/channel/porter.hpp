#pragma once

#include <list>
#include <optional>
#include <thread>

#include "link/channel/hub.hpp"
#include "link/channel/rendezvous.hpp"

namespace fullwarp::link {

/// A publisher's thread. It lets readers in, answers questions about the channel, and ends a reader's
/// leases when its socket closes, however that came about.
class Porter {
 public:
  Porter(Hub& hub, PrivateSocket listener);
  Porter(const Porter&) = delete;
  Porter& operator=(const Porter&) = delete;
  ~Porter();

  /// Sends each reader the GPU chunks that it lacks. The hub's mutex is held. Throws `Error`.
  void share_new_chunks();

 private:
  struct Visitor {
    PrivateSocket socket;
    int pid = 0;
    std::optional<std::size_t> seat{};
    std::size_t chunks_sent = 0;
    /// Once its socket has closed: when its leases end at the latest.
    std::optional<Deadline> unseat_at{};
  };

  void serve();
  /// False once it can be forgotten.
  [[nodiscard]] bool attend(Visitor& visitor, bool is_readable);
  [[nodiscard]] bool answer(Visitor& visitor);
  [[nodiscard]] bool welcome(Visitor& visitor);
  void send_chunks(Visitor& visitor);

  Hub& hub_;
  PrivateSocket listener_;
  Descriptor stop_;
  /// Under the hub's mutex.
  std::list<Visitor> visitors_;
  std::thread thread_;
};

}  // namespace fullwarp::link
