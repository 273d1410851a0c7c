#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <cmath>

#include "base/device_name.hpp"
#include "bindings/arrays.hpp"
#include "bindings/link.hpp"
#include "link/aligned_bytes.hpp"
#include "tensor/layout.hpp"
#include "tensor/shape.hpp"

namespace fullwarp::python {
namespace {

using link::Tensor;

struct HeldArray final : link::Owner {
  explicit HeldArray(nb::ndarray<nb::ro> held) : array(std::move(held)) {}
  nb::ndarray<nb::ro> array;
};

nb::tuple tuple_of(const Extents& extents) {
  nb::list sizes;
  for (const std::int64_t size : extents) sizes.append(size);
  return nb::tuple(sizes);
}

int dlpack_device_type(const Tensor& tensor) {
  return tensor.device.is_cuda() ? nb::device::cuda::value : nb::device::cpu::value;
}

/// `Access` is `nb::ro`, or nothing.
template <class... Access>
nb::object as_array(const Tensor& tensor, nb::handle owner) {
  std::array<std::size_t, Extents::kMaxRank> shape{};
  std::ranges::copy(tensor.shape, shape.begin());
  const Extents strides = tensor.view().strides;
  const nb::ndarray<nb::array_api, Access...> array(tensor.data, tensor.shape.size(), shape.data(), owner,
                                                    strides.begin(), {tensor.type.code, tensor.type.bits, 1},
                                                    dlpack_device_type(tensor), tensor.device.index);
  return nb::cast(array, nb::rv_policy::reference);
}

bool is_read_only(const Tensor& tensor) {
  const auto* held = dynamic_cast<const HeldBytes*>(tensor.owner.get());
  return held != nullptr && held->is_read_only();
}

struct HeldCopy final : link::Owner {
  explicit HeldCopy(std::size_t size) : bytes(link::allocate_aligned(size)) {}
  link::AlignedBytes bytes;
};

/// PyTorch ignores the read-only mark, and nothing tells us who asks. So a write must land in a copy.
nb::object read_only_copy(const Tensor& tensor) {
  const auto held = std::make_shared<HeldCopy>(tensor.bytes());
  Tensor copy{held->bytes.get(), tensor.type, tensor.device, tensor.shape, {}, held};
  {
    const WithoutGil unlocked;
    copy.strides = copy_dense(tensor.view(), copy.data, copy.device, nullptr);
  }
  return as_array<nb::ro>(copy, nb::cast(copy));
}

nb::object to_dlpack(nb::pointer_and_handle<Tensor> self, std::optional<std::intptr_t> stream,
                     nb::handle max_version, nb::handle dl_device, nb::handle copy) {
  const Tensor& tensor = *self.p;
  // 1 is the legacy default stream, and -1 asks for no ordering.
  if (tensor.owner && stream != -1)
    tensor.owner->used_on(
        stream.value_or(1) == 1 ? nullptr : stream_from(static_cast<std::uintptr_t>(stream.value_or(0))));
  nb::object array;
  if (!is_read_only(tensor)) {
    array = as_array<>(tensor, self.h);
  } else {
    array = copy.is(Py_False) ? as_array<nb::ro>(tensor, self.h) : read_only_copy(tensor);
  }
  return array.attr("__dlpack__")(nb::arg("max_version") = max_version, nb::arg("dl_device") = dl_device,
                                  nb::arg("copy") = copy);
}

}  // namespace

HeldBytes::HeldBytes(nb::handle object) {
  if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_SIMPLE) != 0) throw nb::python_error();
}

HeldBytes::~HeldBytes() {
  if (!nb::is_alive()) return;
  const WithGil locked;
  PyBuffer_Release(&view_);
}

link::Timeout timeout_from(std::optional<double> seconds) {
  if (!seconds) return std::nullopt;
  if (!(*seconds >= 0)) throw InvalidInput("a timeout must be zero or more seconds, or None");
  // Thirty years is for ever, and infinity has no count of nanoseconds.
  if (*seconds > 1e9) return std::chrono::nanoseconds::max();
  return std::chrono::nanoseconds(std::llround(*seconds * 1e9));
}

Tensor tensor_from(nb::handle object) {
  if (nb::isinstance<Tensor>(object)) return nb::cast<const Tensor&>(object);
  nb::ndarray<nb::ro> array;
  if (!nb::try_cast(object, array, false) || array.dtype().lanes != 1)
    throw nb::type_error("it is not an array that DLPack can describe");
  return {const_cast<void*>(array.data()),
          {array.dtype().code, array.dtype().bits},
          device_of(array.device_type(), array.device_id(), "the tensor"),
          Extents({array.shape_ptr(), array.ndim()}),
          Extents({array.stride_ptr(), array.ndim()}),
          std::make_shared<HeldArray>(array)};
}

void bind_link_tensor(nb::module_& module) {
  nb::class_<Tensor>(
      module, "Tensor",
      "A view for any framework's from_dlpack. Its memory is held until it and all such views are gone.")
      .def_prop_ro("shape", [](const Tensor& tensor) { return tuple_of(tensor.shape); })
      .def_prop_ro("strides", [](const Tensor& tensor) { return tuple_of(tensor.view().strides); })
      .def_prop_ro("dtype", [](const Tensor& tensor) { return tensor.type.name(); })
      .def_prop_ro("device", [](const Tensor& tensor) { return name_of(tensor.device); })
      .def_prop_ro("nbytes", &Tensor::bytes)
      .def("data_ptr", [](const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data); })
      .def("used_on",
           [](const Tensor& tensor, std::uintptr_t stream) {
             if (tensor.owner) tensor.owner->used_on(stream_from(stream));
           })
      .def("__dlpack__", &to_dlpack, nb::kw_only(), nb::arg("stream").none() = nb::none(),
           nb::arg("max_version").none() = nb::none(), nb::arg("dl_device").none() = nb::none(),
           nb::arg("copy").none() = nb::none())
      .def("__dlpack_device__",
           [](const Tensor& tensor) {
             return nb::make_tuple(dlpack_device_type(tensor), tensor.device.index);
           })
      .def("__repr__", [](const Tensor& tensor) {
        return fmt::format("Tensor({} {}, {})", tensor.type.name(), to_text(tensor.shape),
                           name_of(tensor.device));
      });
}

}  // namespace fullwarp::python
