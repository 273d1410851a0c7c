#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "base/device_name.hpp"
#include "bindings/link.hpp"
#include "fullwarp/link/weights.hpp"

namespace fullwarp::python {
namespace {

using link::SharedWeights;

SharedWeights share_tensors(const std::string& name, const nb::dict& tensors, const std::string& device,
                            nb::handle data, std::uintptr_t stream) {
  const std::vector<link::NamedTensor> named = tensors_from(tensors);
  const HeldBytes held(data);
  const WithoutGil unlocked;
  return {name, named, parse_device(device), held.bytes(), stream_from(stream), check_signals};
}

SharedWeights share_files(const std::string& name, const nb::bytes& path, const std::string& device) {
  const std::string file(path.c_str(), path.size());
  const WithoutGil unlocked;
  return SharedWeights::from_safetensors(name, file, parse_device(device), check_signals);
}

nb::tuple attach(const std::string& name, std::optional<double> timeout) {
  link::Message weights;
  {
    const WithoutGil unlocked;
    weights = link::attach(name, timeout_from(timeout), check_signals);
  }
  return nb::make_tuple(to_dict(std::move(weights.tensors)),
                        nb::bytes(weights.bytes.data(), weights.bytes.size()));
}

}  // namespace

void bind_link_weights(nb::module_& module) {
  const auto unlocked = nb::call_guard<WithoutGil>();
  nb::class_<SharedWeights>(module, "SharedWeights")
      .def_static("from_tensors", &share_tensors)
      .def_static("from_safetensors", &share_files)
      .def_prop_ro("nbytes", &SharedWeights::bytes)
      .def(
          "wait_until_ended",
          [](const SharedWeights& self, double timeout) {
            return self.wait_until_ended(timeout_from(timeout).value_or(std::chrono::nanoseconds()));
          },
          unlocked)
      .def("close", &SharedWeights::close, unlocked);
  module.def("attach", &attach, nb::arg("name"), nb::arg("timeout").none());
}

}  // namespace fullwarp::python
