#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fullwarp/link/channel.hpp"

// One copy of a model's weights for any number of processes. docs/weights.md has the rules.
namespace fullwarp::link {

/// Offers a copy of some tensors under a name, until it is closed or a new version takes the name.
class SharedWeights {
 public:
  /// Copies the tensors to `device`, after the work on `stream`. Tensors with the same memory are copied
  /// once. It then replaces any earlier version in one step, whichever process shared that.
  SharedWeights(std::string_view name, std::span<const NamedTensor> tensors, Device device, Bytes bytes = {},
                Stream stream = nullptr, const OnWait& on_wait = {});
  /// The same for a .safetensors file, or a folder of them.
  [[nodiscard]] static SharedWeights from_safetensors(std::string_view name,
                                                      const std::filesystem::path& path, Device device,
                                                      const OnWait& on_wait = {});
  SharedWeights(SharedWeights&&) noexcept;
  SharedWeights& operator=(SharedWeights&&) = delete;
  ~SharedWeights();

  /// The size of the copy.
  [[nodiscard]] std::size_t bytes() const;
  /// True once it has been closed or replaced, and false at the timeout.
  [[nodiscard]] bool wait_until_ended(std::chrono::nanoseconds timeout) const;
  /// Frees the name. Workers keep their tensors, and the memory is freed with the last of those.
  void close();

 private:
  class Server;
  explicit SharedWeights(std::unique_ptr<Server> server);

  std::unique_ptr<Server> server_;
};

/// The latest version, with no copy. It waits for the name to appear, and throws `TimedOut`; by default after
/// ten minutes. On the CPU, a write copies the page for this process. On a GPU the memory is read-only, and a
/// kernel that writes to it has a fault.
[[nodiscard]] Message attach(std::string_view name, Timeout timeout = {}, const OnWait& on_wait = {});

struct WeightsStatus {
  std::string name;
  /// When, in UTC.
  std::string shared{};
  /// Empty on the CPU.
  std::string gpu_uuid{};
  std::size_t bytes = 0;
  /// Empty once it has been replaced, or its sharer has gone.
  std::optional<int> sharer_pid{};
  std::vector<int> worker_pids{};
};

/// Each version that one of this user's processes holds, by name and then oldest first.
[[nodiscard]] std::vector<WeightsStatus> list_weights();

}  // namespace fullwarp::link
