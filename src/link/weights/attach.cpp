#include <fmt/core.h>

#include <thread>

#include "base/text.hpp"
#include "fullwarp/link/weights.hpp"
#include "link/channel/manifest.hpp"
#include "link/channel/wait_limits.hpp"
#include "link/weights/protocol.hpp"
#include "link/weights/sealed_memory.hpp"

namespace fullwarp::link {
namespace {

struct AttachedWeights final : Owner {
  std::shared_ptr<std::byte> memory;
  std::vector<std::byte> bytes;
  /// One of them keeps the manifest open, for `list_weights`. A forked child holds only the host's memory.
  Descriptor on_host;
  CloseOnForkDescriptor on_gpu;
};

Message map_weights(std::string_view name, WeightsAnswer answer) {
  const WeightsReply& reply = answer.reply;
  const std::string uuid = from_field(reply.gpu_uuid);
  const Device device = uuid.empty() ? Device::cpu() : device_with(uuid, "the model " + quote(name));
  const auto owner = std::make_shared<AttachedWeights>();
  owner->memory = map_sealed_memory(device, answer.descriptors[1], reply.memory_bytes);
  Message weights{.owner = owner};
  {
    const std::shared_ptr<std::byte> manifest =
        map_sealed_memory(Device::cpu(), answer.descriptors[0], reply.manifest_bytes);
    read_manifest({manifest.get(), reply.manifest_bytes}, {owner->memory.get(), device, reply.memory_bytes},
                  weights);
    owner->bytes.assign(weights.bytes.begin(), weights.bytes.end());
  }
  weights.bytes = owner->bytes;
  for (NamedTensor& named : weights.tensors) named.tensor.owner = owner;
  if (device.is_cuda()) {
    owner->on_gpu = CloseOnForkDescriptor::copy_of(answer.descriptors[0]);
  } else {
    owner->on_host = std::move(answer.descriptors[0]);
  }
  return weights;
}

}  // namespace

Message attach(std::string_view name, Timeout timeout, const OnWait& on_wait) {
  const Deadline deadline = deadline_after(timeout.value_or(wait_limits.first_peer));
  while (true) {
    if (std::optional<WeightsAnswer> answer = ask_sharer(name, WeightsRequest::kAttach, deadline, on_wait))
      return map_weights(name, std::move(*answer));
    if (Clock::now() >= deadline)
      throw TimedOut(
          fmt::format("nobody shares a model as {}. `fullwarp link status` lists the names", quote(name)));
    if (on_wait) on_wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace fullwarp::link
