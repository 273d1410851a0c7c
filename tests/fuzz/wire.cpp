#include <cstdlib>
#include <vector>

#include "fullwarp/link/batcher.hpp"
#include "fuzz/targets.hpp"
#include "link/channel/manifest.hpp"
#include "tensor/layout.hpp"

namespace fullwarp::fuzz {
namespace {

using namespace link;

/// The sanitizer then sees any element that lies outside the memory.
void touch(const link::Tensor& tensor) {
  if (tensor.bytes() > 1 << 16) return;
  std::vector<std::byte> packed(tensor.bytes());
  gather(tensor.view(), packed.data());
}

template <class Parse>
void may_refuse_frame(Parse parse) {
  try {
    parse();
  } catch (const FrameError&) {  // NOLINT(bugprone-empty-catch): any other error is a finding.
  }
}

}  // namespace

void read_wire(std::string_view input) {
  const Bytes bytes = std::as_bytes(std::span(input));
  may_refuse_frame([&] { static_cast<void>(unpack(bytes)); });

  // With good checksums, or the fuzzer would never get past them.
  std::vector<std::byte> frame(kFrameHeaderBytes + bytes.size());
  pack(kTensorFrame, bytes, frame);
  may_refuse_frame([&] { touch(deserialize(frame)); });
  pack(kBatchFrame, bytes, frame);
  may_refuse_frame([&] {
    for (const Frame& message : unbatch(frame)) {
      if (message.payload.data() + message.payload.size() > frame.data() + frame.size()) std::abort();
    }
  });

  std::vector<std::byte> pool(4096);
  may_refuse_frame([&] {
    Message message;
    read_manifest(bytes, {pool.data(), {}, pool.size()}, message);
    for (const NamedTensor& named : message.tensors) touch(named.tensor);
  });
}

}  // namespace fullwarp::fuzz
