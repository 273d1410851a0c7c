#pragma once

#include <list>
#include <optional>
#include <thread>

#include "link/channel/channel_state.hpp"
#include "link/channel/protocol.hpp"

namespace fullwarp::link {

/// A publisher's thread that serves the channel's socket. It attaches readers, answers status requests, and
/// ends a reader's leases when its socket closes, for whatever reason.
class ConnectionServer {
 public:
  ConnectionServer(ChannelState& channel, CloseOnForkDescriptor listener);
  ConnectionServer(const ConnectionServer&) = delete;
  ConnectionServer& operator=(const ConnectionServer&) = delete;
  ~ConnectionServer();

  /// Sends each reader the GPU chunks that it lacks. The caller holds the channel's mutex. Throws `Error`.
  void share_new_chunks();

 private:
  struct ReaderConnection {
    CloseOnForkDescriptor socket;
    int pid = 0;
    std::optional<std::size_t> reader_id{};
    std::size_t chunks_sent = 0;
    /// Set once the socket has closed: the latest time at which the reader's leases end.
    std::optional<Deadline> remove_at{};
  };

  void serve();
  /// Returns false once the connection can be dropped.
  [[nodiscard]] bool service(ReaderConnection& connection, bool is_readable);
  /// These two return false if the socket should be closed.
  [[nodiscard]] bool handle_request(ReaderConnection& connection);
  [[nodiscard]] bool attach_reader(ReaderConnection& connection);
  void send_chunks(ReaderConnection& connection);

  ChannelState& channel_;
  CloseOnForkDescriptor listener_;
  Descriptor stop_;
  /// Guarded by the channel's mutex.
  std::list<ReaderConnection> connections_;
  std::thread thread_;
};

}  // namespace fullwarp::link
