// For libFuzzer: see scripts/sanitize-link.sh.
#include <cstdlib>
#include <vector>

#include "fullwarp/link/batcher.hpp"
#include "link/channel/note.hpp"
#include "link/layout.hpp"

namespace {

using namespace fullwarp::link;

/// The sanitizer then sees any element that lies outside the memory.
void touch(const Tensor& tensor) {
  if (tensor.bytes() > 1 << 16) return;
  std::vector<std::byte> packed(tensor.bytes());
  gather(tensor, packed.data());
}

template <class Parse>
void may_refuse(Parse parse) {
  try {
    parse();
  } catch (const FrameError&) {  // NOLINT(bugprone-empty-catch): any other error is a finding.
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data,
                                      std::size_t size) {  // NOLINT(readability-identifier-naming)
  const Bytes bytes = std::as_bytes(std::span(data, size));
  may_refuse([&] { static_cast<void>(unpack(bytes)); });

  // With good checksums, or the fuzzer would never get past them.
  std::vector<std::byte> frame(kFrameHeaderBytes + size);
  pack(kTensorFrame, bytes, frame);
  may_refuse([&] { touch(deserialize(frame)); });
  pack(kBatchFrame, bytes, frame);
  may_refuse([&] {
    for (const Frame& message : unbatch(frame)) {
      if (message.payload.data() + message.payload.size() > frame.data() + frame.size()) std::abort();
    }
  });

  std::vector<std::byte> pool(4096);
  may_refuse([&] {
    Message message;
    read_note(bytes, {pool.data(), {}, pool.size()}, message);
    for (const NamedTensor& named : message.tensors) touch(named.tensor);
  });
  return 0;
}
