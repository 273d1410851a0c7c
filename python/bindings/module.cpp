#include "base/version.hpp"
#include "bindings/bindings.hpp"
#include "bindings/gil.hpp"
#include "fullwarp/core/error.hpp"

namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const fullwarp::InvalidInput& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const fullwarp::Unsupported& error) {
    PyErr_SetString(PyExc_NotImplementedError, error.what());
  } catch (const fullwarp::OutOfMemory& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  }
}

}  // namespace

NB_MODULE(_core, module) {
  using namespace fullwarp::python;
  initialize_unwinder();
  nb::register_exception_translator(translate);
  module.attr("version") = fullwarp::kVersion;
  bind_arrays(module);
  bind_attention(module);
  bind_link(module);
  bind_sweep_worker(module);
  bind_timing(module);
}
