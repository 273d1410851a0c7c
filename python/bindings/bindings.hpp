#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

#include "fullwarp/core/device.hpp"

namespace fullwarp::python {

namespace nb = nanobind;

void bind_arrays(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_link(nb::module_& module);
void bind_sweep_worker(nb::module_& module);
void bind_timing(nb::module_& module);

/// Frameworks give a stream as the integer value of its handle.
[[nodiscard]] inline Stream stream_from(std::uintptr_t handle) {
  return reinterpret_cast<Stream>(handle);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace fullwarp::python
