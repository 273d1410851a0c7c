#include "attention/sweep/peers.hpp"
#include "measure/build_name.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "base/device_name.hpp"
#include "bindings/arrays.hpp"
#include "bindings/workload.hpp"
#include "device/cpu/host.hpp"

namespace fullwarp::python {
namespace {

/// A peer's exception becomes the typed error that gives its record the right status.
template <class Work>
auto in_python(Work work) {
  try {
    return work();
  } catch (nb::python_error& error) {
    const nb::object explained = nb::module_::import_("fullwarp._workload").attr("explain")(error.value());
    const auto reason = nb::cast<std::string>(explained[1]);
    const auto status = nb::cast<std::string>(explained[0]);
    if (status == records::status::kOutOfMemory) throw OutOfMemory(reason);
    if (status == records::status::kUnsupported) throw Unsupported(reason);
    throw Error(reason);
  }
}

/// Wraps `fullwarp._peers.TorchBackend`.
class PythonBackend final : public attn::Backend {
 public:
  explicit PythonBackend(nb::object backend) : backend_(std::move(backend)) {}

  [[nodiscard]] std::string name() const override { return nb::cast<std::string>(backend_.attr("name")); }
  [[nodiscard]] std::optional<std::string> kernel(Device /*device*/) const override { return std::nullopt; }

  std::size_t extra_peak_bytes(const attn::Trial& trial) override {
    const Release release(backend_);
    return in_python([&] { return nb::cast<std::size_t>(call("extra_peak_bytes", trial)); });
  }

  measure::Workload workload(const attn::Trial& trial) override {
    const auto release = std::make_shared<Release>(backend_);
    const auto guard = [release](const auto& work) { in_python(work); };
    return in_python([&] { return workload_from(call("workload", trial), guard); });
  }

  Tensor output(const attn::Trial& trial) override { return fetch("output", trial); }
  Tensor exact_output(const attn::Trial& trial) override { return fetch("exact_output", trial); }

  std::shared_ptr<Backend> reference() override {
    const nb::object other = backend_.attr("reference");
    return other.is_none() ? attn::own_backend(AttentionBackend::math)
                           : std::make_shared<PythonBackend>(other);
  }

 private:
  /// Empties the framework's cache, so that the next back end finds the memory free.
  class Release {
   public:
    explicit Release(const nb::object& backend) : release_(backend.attr("release")) {}
    Release(const Release&) = delete;
    Release& operator=(const Release&) = delete;
    ~Release() {
      // After a device fault this fails too, and the record has the first reason already.
      if (!nb::steal(PyObject_CallNoArgs(release_.ptr())).is_valid()) PyErr_Clear();
    }

   private:
    nb::object release_;
  };

  nb::object call(const char* method, const attn::Trial& trial) const {
    const auto share = [](const Tensor& tensor) {
      return nb::cast(export_view(tensor.view(), nb::handle()), nb::rv_policy::reference);
    };
    const nb::object problem =
        backend_.attr("problem")(share(trial.inputs.q), share(trial.inputs.k), share(trial.inputs.v),
                                 attn::name_of(trial.shape.causal), trial.shape.effective_scale(),
                                 reinterpret_cast<std::uintptr_t>(trial.bench.stream()));
    return backend_.attr(method)(problem);
  }

  Tensor fetch(const char* method, const attn::Trial& trial) const {
    const Release release(backend_);
    return in_python([&] {
      const auto array = nb::cast<Array>(call(method, trial), false);
      const ConstTensorView view = view_of(array, "the output");
      if (view.shape != trial.shape.query_shape()) throw Error("the output has the wrong shape");
      return to_host(view, DType::fp32, trial.bench.stream());
    });
  }

  nb::object backend_;
};

[[maybe_unused]] attn::Peers load_peers(const nb::callable& load, Device device, int threads) {
  return in_python([&] {
    const nb::object loaded = load(name_of(device), threads > 0 ? threads : cpu::usable_cores());
    attn::Peers peers{.torch_version = nb::cast<std::string>(loaded[0])};
    for (const nb::handle backend : loaded[1])
      peers.backends.push_back(std::make_shared<PythonBackend>(nb::borrow(backend)));
    return peers;
  });
}

}  // namespace

void bind_command(nb::module_& module) { module.def("build_name", &measure::build_name); }

}  // namespace fullwarp::python
