#pragma once

#include <memory>
#include <optional>
#include <string>

#include "link/channel/manifest.hpp"
#include "link/channel/protocol.hpp"
#include "link/pool/shared_file.hpp"

namespace fullwarp::gpu {
class VirtualRange;
}  // namespace fullwarp::gpu

namespace fullwarp::link {

/// A reader's connection, and its mappings of the publisher's memory, which outlive the publisher.
class PublisherConnection {
 public:
  /// Waits for the channel, and checks all that the publisher says. Throws `TimedOut`.
  [[nodiscard]] static std::unique_ptr<PublisherConnection> open(std::string_view name, Timeout timeout,
                                                                 const OnWait& on_wait);

  PublisherConnection(CloseOnForkDescriptor socket, const AttachReply& reply,
                      std::span<Descriptor> descriptors);

  [[nodiscard]] const AttachReply& reply() const { return reply_; }
  [[nodiscard]] const ControlBlock& control() const { return control_; }
  [[nodiscard]] const PoolView& pool() const { return pool_; }
  /// Null on a GPU.
  [[nodiscard]] const std::shared_ptr<const Descriptor>& pool_file() const { return pool_file_; }
  [[nodiscard]] bool is_publisher_in_this_process() const { return peer_of(socket_).pid == ::getpid(); }
  /// Throws `FrameError`.
  [[nodiscard]] Bytes manifest_at(std::uint64_t offset, std::uint64_t bytes) const;

  /// Maps the chunks that have come, and notices if the publisher has gone.
  void read_socket();
  [[nodiscard]] bool has_hung_up() const { return has_hung_up_; }

 private:
  CloseOnForkDescriptor socket_;
  AttachReply reply_;
  SharedFile control_file_, manifests_;
  ControlBlock control_;
  std::optional<SharedFile> host_pool_;
  std::shared_ptr<const Descriptor> pool_file_;
  /// Shared only so that a build without CUDA needs no destructor for it.
  std::shared_ptr<gpu::VirtualRange> gpu_pool_;
  PoolView pool_;
  bool has_hung_up_ = false;
};

}  // namespace fullwarp::link
