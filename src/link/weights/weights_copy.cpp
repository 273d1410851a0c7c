#include "link/weights/weights_copy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/ordering.hpp"
#include "link/aligned_bytes.hpp"
#include "link/channel/manifest.hpp"
#include "link/weights/sealed_memory.hpp"
#include "tensor/checkpoint.hpp"
#include "tensor/layout.hpp"

namespace fullwarp::link {
namespace {

/// As cudaMalloc aligns, since libraries choose their kernels by it.
constexpr std::size_t kAlignment = 256;

/// Where each tensor goes.
struct Placement {
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;

  void add(const Tensor& tensor) {
    constexpr std::size_t kMostBytes = std::size_t{1} << 46;
    offsets.push_back(bytes);
    bytes += round_up(tensor.bytes(), kAlignment);
    if (bytes > kMostBytes) throw OutOfMemory(fmt::format("cannot share {}", format_bytes(bytes)));
  }
};

/// `write(index, to)` puts a tensor's values in their place.
WeightsCopy make_copy(std::string_view name, std::vector<NamedTensor>& tensors, const Placement& placement,
                      Device device, Bytes bytes, const std::function<void(std::size_t, std::byte*)>& write) {
  kWeightsSockets.check_name(name);
  if (tensors.empty()) throw InvalidInput("there is no tensor to share");
  const std::string uuid = device.is_cuda() ? gpu::properties(device.index).uuid : "";
  WeightsCopy copy{{.manifest_bytes = manifest_size(tensors, bytes),
                    .memory_bytes = std::max(placement.bytes, kAlignment),
                    .gpu_uuid = to_field(uuid)},
                   {},
                   {}};
  std::vector<std::byte> manifest(copy.description.manifest_bytes);
  copy.memory =
      make_sealed_memory(device, copy.description.memory_bytes, "fullwarp-model", [&](std::byte* base) {
        for (std::size_t i = 0; i < tensors.size(); ++i) {
          write(i, base + placement.offsets[i]);
          tensors[i].tensor.data = base + placement.offsets[i];
        }
        write_manifest(tensors, bytes, base, manifest.data());
      });
  copy.manifest =
      make_sealed_memory(Device::cpu(), manifest.size(), manifest_file_name(name, placement.bytes, uuid),
                         [&](std::byte* to) { std::ranges::copy(manifest, to); });
  return copy;
}

void wait_for_copies([[maybe_unused]] Device device, [[maybe_unused]] Stream stream) {
  if constexpr (gpu::kBuiltWithCuda) {
    if (!device.is_cuda()) return;
    const gpu::DeviceScope scope(device.index);
    gpu::synchronize(stream);
  }
}

}  // namespace

WeightsCopy copy_tensors(std::string_view name, std::span<const NamedTensor> tensors, Device device,
                         Bytes bytes, Stream stream, const OnWait& on_wait) {
  require_distinct_names(tensors);
  Placement placement;
  std::vector<bool> is_tied;
  std::map<std::pair<void*, std::size_t>, std::size_t> offsets;
  for (const auto& [tensor_name, tensor] : tensors) {
    if (tensor.data == nullptr && tensor.bytes() > 0)
      throw InvalidInput(fmt::format("the tensor {} has no data", quote(tensor_name)));
    // Dense tensors keep their strides, so one copy also serves a transposed tie.
    const std::pair memory(tensor.data, tensor.bytes());
    is_tied.push_back(is_dense(tensor.view()) && !offsets.try_emplace(memory, placement.bytes).second);
    is_tied.back() ? placement.offsets.push_back(offsets[memory]) : placement.add(tensor);
  }
  std::vector<NamedTensor> copies(tensors.begin(), tensors.end());
  return make_copy(name, copies, placement, device, bytes, [&](std::size_t i, std::byte* to) {
    if (on_wait) on_wait();
    if (!is_tied[i]) copies[i].tensor.strides = copy_dense(tensors[i].tensor.view(), to, device, stream);
    if (i + 1 == tensors.size()) wait_for_copies(device, stream);
  });
}

WeightsCopy copy_checkpoint(std::string_view name, const std::filesystem::path& path, Device device,
                            const OnWait& on_wait) {
  const safetensors::Checkpoint checkpoint(path);
  std::vector<NamedTensor> tensors;
  Placement placement;
  for (const auto& [tensor_name, file] : checkpoint.tensors()) {
    const TensorView described = file->describe(tensor_name);
    tensors.push_back({tensor_name, {.type = described.dtype, .shape = described.shape}});
    placement.add(tensors.back().tensor);
  }
  constexpr std::size_t kPiece = 8 * kMiB;
  const AlignedBytes staged = device.is_cuda() ? allocate_aligned(kPiece) : nullptr;
  return make_copy(name, tensors, placement, device, {}, [&](std::size_t i, std::byte* to) {
    const safetensors::Reader& file = *checkpoint.tensors().at(tensors[i].name);
    for (std::size_t done = 0, size = tensors[i].tensor.bytes(); done < size; done += kPiece) {
      if (on_wait) on_wait();
      const std::size_t piece = std::min(kPiece, size - done);
      file.read_part(file.header().tensors.at(tensors[i].name), done, piece,
                     staged ? staged.get() : to + done);
      if (staged)
        copy_dense({staged.get(), DType::uint8, Device::cpu(), {static_cast<std::int64_t>(piece)}}, to + done,
                   device, nullptr);
    }
    if (i + 1 == tensors.size()) wait_for_copies(device, nullptr);
  });
}

}  // namespace fullwarp::link
