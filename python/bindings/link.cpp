#include "bindings/link.hpp"

#include <array>

#include "base/units.hpp"

namespace fullwarp::python {
namespace {

void translate_link_error(const std::exception_ptr& thrown, void* frame_error) {
  try {
    std::rethrow_exception(thrown);
  } catch (const link::TimedOut& error) {
    PyErr_SetString(PyExc_TimeoutError, error.what());
  } catch (const link::FrameError& error) {
    constexpr std::array kKinds{"truncated",    "not_a_frame", "newer_version",
                                "bad_checksum", "wrong_type",  "malformed"};
    const nb::object raised = nb::handle(static_cast<PyObject*>(frame_error))(error.what());
    raised.attr("kind") = kKinds.at(static_cast<std::size_t>(error.kind()));
    PyErr_SetObject(static_cast<PyObject*>(frame_error), raised.ptr());
  }
}

}  // namespace

void check_signals() {
  // Python handles signals on its first thread alone.
  if (::gettid() != ::getpid()) return;
  const WithGil locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_link(nb::module_& module) {
  const nb::exception<link::Cancelled> cancelled(module, "Cancelled", PyExc_RuntimeError);
  const nb::exception<link::PeerLost> peer_lost(module, "PeerLost", PyExc_ConnectionError);
  const nb::exception<link::FrameError> frame_error(module, "FrameError", PyExc_ValueError);
  nb::register_exception_translator(translate_link_error, frame_error.ptr());
  module.def("parse_bytes", [](const char* text) { return parse_bytes(text); });
  bind_link_tensor(module);
  bind_link_pool(module);
  bind_link_wire(module);
  bind_link_channel(module);
  bind_link_weights(module);
  bind_link_loader(module);
}

}  // namespace fullwarp::python
