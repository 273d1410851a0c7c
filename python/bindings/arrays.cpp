#include "bindings/arrays.hpp"

#include <fmt/core.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <vector>

#include "device/cpu/host.hpp"
#include "device/cpu/memory.hpp"
#include "tensor/dtype.hpp"
#include "tensor/owned_tensor.hpp"

namespace fullwarp::python {
namespace {

template <class View, class AnyArray>
View make_view(const AnyArray& array, std::string_view name) {
  const nb::dlpack::dtype type = array.dtype();
  if (type.lanes != 1) throw Unsupported(fmt::format("{} has vectors for its elements", name));
  return {array.data(), DType{type.code, type.bits}, device_of(array.device_type(), array.device_id(), name),
          Extents({array.shape_ptr(), array.ndim()}), Extents({array.stride_ptr(), array.ndim()})};
}

template <class View, class AnyArray>
View make_compute_view(const AnyArray& array, std::string_view name) {
  const auto view = make_view<View>(array, name);
  require_compute_type(view.dtype, name);
  return view;
}

/// For frameworks whose own arrays must not be written to.
ExportedArray new_empty(const Array& model, const std::vector<std::int64_t>& shape, bool is_fp32) {
  const ConstTensorView like = view_of(model, "query");
  auto tensor =
      std::make_unique<OwnedTensor>(is_fp32 ? DType::fp32 : like.dtype, Extents(shape), like.device);
  const TensorView view = tensor->view();
  const nb::capsule owner(tensor.release(),
                          [](void* owned) noexcept { delete static_cast<OwnedTensor*>(owned); });
  return export_view(view, owner);
}

}  // namespace

Device device_of(int type, int index, std::string_view name) {
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return Device::cpu();
  if (type == nb::device::cuda::value || type == nb::device::cuda_managed::value) return Device::cuda(index);
  throw Unsupported(
      fmt::format("{} is neither on the CPU nor on a CUDA device (DLPack device type {})", name, type));
}

ConstTensorView view_of(const Array& array, std::string_view name) {
  return make_compute_view<ConstTensorView>(array, name);
}
TensorView view_of(const WritableArray& array, std::string_view name) {
  return make_compute_view<TensorView>(array, name);
}
ConstTensorView view_of_any_dtype(const Array& array, std::string_view name) {
  return make_view<ConstTensorView>(array, name);
}

ExportedArray export_view(const TensorView& view, nb::handle owner) {
  const std::vector<std::size_t> shape(view.shape.begin(), view.shape.end());
  const int device_type = view.device.is_cuda() ? nb::device::cuda::value : nb::device::cpu::value;
  return {view.data,   shape.size(),         shape.data(),
          owner,       view.strides.begin(), {view.dtype.code, view.dtype.bits, 1},
          device_type, view.device.index};
}

void bind_arrays(nb::module_& module) {
  module.def("require_host_memory",
             [](std::size_t bytes) { cpu::require_room(bytes, cpu::Host().available_memory()); });
  module.def("new_empty", &new_empty, nb::arg("model").noconvert(), nb::arg("shape"), nb::arg("is_fp32"));
}

}  // namespace fullwarp::python
