#pragma once

#include <nanobind/ndarray.h>

#include <memory>
#include <optional>
#include <vector>

#include "bindings/bindings.hpp"
#include "bindings/gil.hpp"
#include "fullwarp/link/channel.hpp"

// What the bindings of the pool, the frames, the channel and the weights share.
namespace fullwarp::python {

void bind_link_tensor(nb::module_& module);
void bind_link_pool(nb::module_& module);
void bind_link_wire(nb::module_& module);
void bind_link_channel(nb::module_& module);
void bind_link_weights(nb::module_& module);
void bind_link_loader(nb::module_& module);

/// From one of our tensors, or anything that nanobind takes as an array. It keeps the object alive.
[[nodiscard]] link::Tensor tensor_from(nb::handle object);

[[nodiscard]] std::vector<link::NamedTensor> tensors_from(const nb::dict& tensors);
[[nodiscard]] nb::dict to_dict(std::vector<link::NamedTensor> tensors);

[[nodiscard]] link::Timeout timeout_from(std::optional<double> seconds);

/// So that Ctrl-C ends a wait. The caller does not hold the GIL.
void check_signals();

/// Holds any object's contiguous bytes. It may be destroyed on any thread.
class HeldBytes final : public link::Owner {
 public:
  explicit HeldBytes(nb::handle object);
  HeldBytes(const HeldBytes&) = delete;
  HeldBytes& operator=(const HeldBytes&) = delete;
  ~HeldBytes() override;

  [[nodiscard]] link::Bytes bytes() const {
    return {static_cast<const std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }
  [[nodiscard]] bool is_read_only() const { return view_.readonly != 0; }

 private:
  Py_buffer view_{};
};

/// Makes an object whose destructor waits for threads that may need the GIL.
template <class Value, class... Arguments>
[[nodiscard]] std::shared_ptr<Value> make_unlocked(Arguments&&... arguments) {
  const WithoutGil unlocked;
  return {new Value(std::forward<Arguments>(arguments)...), [](Value* value) {
            // The stable ABI cannot ask whether this thread holds the GIL, so it takes it to release it.
            std::optional<WithGil> held;
            std::optional<WithoutGil> released;
            if (nb::is_alive()) {
              held.emplace();
              released.emplace();
            }
            delete value;
          }};
}

/// A Python object that C++ may copy and drop on any thread.
[[nodiscard]] inline std::shared_ptr<nb::object> share_object(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* held) {
            if (!nb::is_alive()) return;
            const WithGil locked;
            delete held;
          }};
}

}  // namespace fullwarp::python
