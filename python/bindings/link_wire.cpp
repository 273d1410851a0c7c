#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "bindings/link.hpp"
#include "fullwarp/link/batcher.hpp"

namespace fullwarp::python {
namespace {

using link::Bytes;

struct PayloadParts {
  explicit PayloadParts(const nb::tuple& objects) {
    for (const nb::handle object : objects)
      size += spans.emplace_back(held.emplace_back(object).bytes()).size();
  }

  std::deque<HeldBytes> held;
  std::vector<Bytes> spans;
  std::size_t size = 0;
};

/// A new `bytes`, written in place without the GIL.
template <class Fill>
nb::bytes filled_bytes(std::size_t size, Fill fill) {
  auto result = nb::steal<nb::bytes>(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
  if (!result.is_valid()) throw nb::python_error();
  const std::span space(reinterpret_cast<std::byte*>(PyBytes_AsString(result.ptr())), size);
  const WithoutGil unlocked;
  fill(space);
  return result;
}

/// The type, and where the payload starts and ends: Python slices its own view.
nb::tuple type_and_range(const link::Frame& frame, Bytes whole) {
  const std::ptrdiff_t start = frame.payload.data() - whole.data();
  return nb::make_tuple(frame.type, start, start + std::ssize(frame.payload));
}

/// How deep this thread is in sinks.
thread_local int sink_depth = 0;

struct BatcherHandle {
  std::shared_ptr<link::Batcher> batcher;
};

}  // namespace

void bind_link_wire(nb::module_& module) {
  module.def("pack", [](std::uint16_t type, const nb::tuple& objects) {
    const PayloadParts parts(objects);
    return filled_bytes(link::kFrameHeaderBytes + parts.size,
                        [&](std::span<std::byte> out) { link::pack(type, parts.spans, out); });
  });
  module.def("write_frame", [](int descriptor, std::uint16_t type, const nb::tuple& objects) {
    const PayloadParts parts(objects);
    const WithoutGil unlocked;
    link::write_frame(descriptor, type, parts.spans, check_signals);
  });
  module.def("frame_size", [](nb::handle header) { return link::frame_size(HeldBytes(header).bytes()); });
  module.def("unpack", [](nb::handle object) {
    const HeldBytes held(object);
    return type_and_range(link::unpack(held.bytes()), held.bytes());
  });
  module.def("unbatch", [](nb::handle object) {
    const HeldBytes held(object);
    nb::list places;
    for (const link::Frame& frame : link::unbatch(held.bytes()))
      places.append(type_and_range(frame, held.bytes()));
    return places;
  });
  module.def("serialize", [](nb::handle object) {
    const link::Tensor tensor = tensor_from(object);
    return filled_bytes(link::serialized_size(tensor),
                        [&](std::span<std::byte> out) { link::serialize(tensor, out); });
  });
  module.def("deserialize", [](nb::handle object) {
    const auto held = std::make_shared<HeldBytes>(object);
    link::Tensor tensor = link::deserialize(held->bytes());
    tensor.owner = held;
    return tensor;
  });

  const auto unlocked = nb::call_guard<WithoutGil>();
  nb::class_<BatcherHandle>(module, "Batcher")
      .def(
          "__init__",
          [](BatcherHandle* self, nb::object sink, std::size_t count, std::size_t bytes,
             std::optional<double> delay) {
            const auto call = [function = share_object(std::move(sink))](Bytes frame) {
              const WithGil locked;
              const nb::bytes copy(frame.data(), frame.size());
              ++sink_depth;
              const nb::object result =
                  nb::steal(PyObject_CallFunctionObjArgs(function->ptr(), copy.ptr(), nullptr));
              --sink_depth;
              if (!result.is_valid()) throw nb::python_error();
            };
            new (self) BatcherHandle{make_unlocked<link::Batcher>(
                call, link::BatchLimits{count, bytes, timeout_from(delay)}, check_signals)};
          },
          nb::arg("sink"), nb::arg("count"), nb::arg("size"), nb::arg("delay").none())
      .def("add",
           [](const BatcherHandle& self, std::uint16_t type, nb::handle message) {
             const HeldBytes held(message);
             const WithoutGil released;
             self.batcher->add(type, held.bytes());
           })
      .def("is_in_sink", [](const BatcherHandle&) { return sink_depth > 0; })
      .def(
          "flush", [](const BatcherHandle& self) { self.batcher->flush(); }, unlocked)
      .def("close", [](const BatcherHandle& self) { self.batcher->close(); }, unlocked);
}

}  // namespace fullwarp::python
