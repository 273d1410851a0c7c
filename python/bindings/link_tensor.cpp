#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <cmath>

#include "base/device_name.hpp"
#include "bindings/arrays.hpp"
#include "bindings/link.hpp"
#include "link/aligned_bytes.hpp"
#include "tensor/dtype.hpp"
#include "tensor/layout.hpp"
#include "tensor/shape.hpp"

namespace fullwarp::python {
namespace {

using link::Tensor;

/// PyTorch has 4-bit floats only in pairs along the last axis.
constexpr nb::dlpack::dtype kFp4Pair{DType::fp4_e2m1.code, DType::fp4_e2m1.bits, 2};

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
  TensorView view = tensor.view();
  nb::dlpack::dtype dtype{tensor.type.code, tensor.type.bits, 1};
  if (is_sub_byte(tensor.type)) {
    if (tensor.type != DType::fp4_e2m1 || view.shape[view.shape.size() - 1] % 2 != 0)
      throw Unsupported(fmt::format("no framework takes {} of the shape {}. Use its as_bytes()",
                                    tensor.type.name(), to_text(tensor.shape)));
    view.shape[view.shape.size() - 1] /= 2;
    view.strides = packed_strides(view.shape);
    dtype = kFp4Pair;
  }
  std::array<std::size_t, Extents::kMaxRank> shape{};
  std::ranges::copy(view.shape, shape.begin());
  const nb::ndarray<nb::array_api, Access...> array(tensor.data, view.shape.size(), shape.data(), owner,
                                                    view.strides.begin(), dtype, dlpack_device_type(tensor),
                                                    tensor.device.index);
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
  if (!nb::try_cast(object, array, false) || (array.dtype().lanes != 1 && array.dtype() != kFp4Pair))
    throw nb::type_error("it is not an array that DLPack can describe");
  Tensor tensor{const_cast<void*>(array.data()),
                {array.dtype().code, array.dtype().bits},
                device_of(array.device_type(), array.device_id(), "the tensor"),
                Extents({array.shape_ptr(), array.ndim()}),
                Extents({array.stride_ptr(), array.ndim()}),
                std::make_shared<HeldArray>(array)};
  if (array.dtype() != kFp4Pair) return tensor;
  if (array.ndim() == 0 ||
      !is_row_major({tensor.data, DType::uint8, tensor.device, tensor.shape, tensor.strides}))
    throw InvalidInput("a tensor of float4_e2m1fn_x2 must be contiguous, and have a dimension");
  tensor.shape[array.ndim() - 1] *= 2;
  tensor.strides = {};
  return tensor;
}

std::vector<link::NamedTensor> tensors_from(const nb::dict& tensors) {
  std::vector<link::NamedTensor> named;
  named.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    if (!nb::isinstance<nb::str>(name)) throw nb::type_error("a tensor's name must be a str");
    named.push_back({nb::cast<std::string>(name), tensor_from(tensor)});
  }
  return named;
}

nb::dict to_dict(std::vector<link::NamedTensor> tensors) {
  nb::dict named;
  for (auto& [name, tensor] : tensors) {
    const nb::object key = nb::steal(PyUnicode_DecodeUTF8(name.data(), std::ssize(name), "backslashreplace"));
    named[key] = nb::cast(std::move(tensor));
  }
  return named;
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
      .def("as_bytes",
           [](const Tensor& tensor) {
             if (!is_row_major(tensor.view()))
               throw InvalidInput("only a contiguous tensor can be seen as bytes");
             return Tensor{
                 tensor.data, DType::uint8, tensor.device, {static_cast<std::int64_t>(tensor.bytes())},
                 {},          tensor.owner};
           })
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
